// A decode step's read of the residual streams in two kernels instead of four, since such a step is bound by the number
// of its kernels. Each takes as long as one warp needs for its instructions after the inputs are ready. So the weights
// are unpacked before then, and a thread has only four columns.

#include "backend/cuda/streams.cuh"

namespace sluice::cuda {
namespace {

constexpr int kWarpColumns = 4 * kWarp;
constexpr int kMostWarps = kMostFusedWidth / kWarpColumns;

struct FusedGate {
  StreamGate gate;
  StreamWrite write;
  Rows shared_outputs;
  Rows gates;
  Rows normed;
  Rows updated;  // The streams after the write. Other blocks still read the old ones while the first kernel runs.
  Rows partials;
  Rows out;
};

// So many columns of a panel, in registers.
template <class Codec, int kColumns>
class HeldWeights {
 public:
  __device__ HeldWeights(const Matrix& matrix, int panel, int column) {
    Stored stored;
    stored.load(matrix, matrix.data + panel * matrix.panel_bytes, column);
#pragma unroll
    for (int step = 0; step < Stored::kSteps; ++step) {
      steps_[step] = stored.unpack(matrix, step);
#pragma unroll
      for (int i = 0; i < 4 * Codec::kUnits; ++i)
        steps_[step].codes[i / 4][i % 4] = early(steps_[step].codes[i / 4][i % 4]);
    }
  }

  // With one token. Lanes 4g get the sums of rows 2g and 2g + 1.
  __device__ float2 multiply(const WideBlock* blocks) const {
    float sums[4] = {};
#pragma unroll
    for (int step = 0; step < Stored::kSteps; ++step) {
      const WideBlock& block = blocks[Stored::block_of(step)];
      steps_[step].accumulate(FourTokens<Codec>(block, block, Stored::half_of(step)), sums);
    }
    return {sums[0], sums[2]};
  }

 private:
  using Stored = Stretch<Codec, kColumns>;

  Unpacked<Codec> steps_[Stored::kSteps];
};

// A block for each panel of the way down (x), stream (y) and row (z). Every panel's block repeats the write and the
// norm, which takes less time than waiting for another kernel's.
template <class Codec, int kThreads>
__global__ void __launch_bounds__(kThreads, 1) gate_down_kernel(const __grid_constant__ FusedGate job) {
  __shared__ WideBlock blocks[kMostFusedWidth / kBlockColumns];
  __shared__ __align__(16) float products[kPanelRows][kMostWarps + 4];
  __shared__ float squares[kMostWarps];
  const StreamsShape& shape = job.gate.shape;
  const StreamWrite& write = job.write;
  const Projection& down = job.gate.down;
  const int stream = blockIdx.y, row = blockIdx.z;
  const int part = static_cast<int>(blockIdx.x) < down.matrices[0].panels ? 0 : 1;
  const int panel = blockIdx.x - part * down.matrices[0].panels;
  // Threads past the stream repeat its last columns, with no effect.
  const bool is_inside = 4 * static_cast<int>(threadIdx.x) < shape.width;
  const int column = min(4 * static_cast<int>(threadIdx.x), shape.width - 4), joined = stream * shape.width + column;
  let_next_kernel_start();
  const HeldWeights<Codec, kWarpColumns> weights(down.matrices[part], panel,
                                                 stream * shape.width + warp_index() * kWarpColumns);
  const Quad gains = is_inside ? load_floats<4>(job.gate.norm.gain + joined) : Quad{};
  for (int i = threadIdx.x; i < (kPanelRows + 1) * kMostWarps; i += blockDim.x)
    (i < kMostWarps ? squares[i] : products[i / kMostWarps - 1][i % kMostWarps]) = 0;
  __syncthreads();
  const bool stores_streams = blockIdx.x == 0 && is_inside;
  const float* old_values = early(row_of(write.streams, row) + joined);
  const float* logit = early(row_of(write.gates, row) + shape.weights_start() + stream);
  const float* branch = early(row_of(write.branch, row) + column);
  const Terms terms = Terms::of(write.routing, write.expert_outputs, job.shared_outputs, row, column);
  float* partial =
      early(row_of(job.partials, row) + stream * shape.gates_width() + down.starts[part] + panel * kPanelRows);
  await_earlier_kernels();

  Quad values = load_floats<4>(old_values);
  if (write.branch.values) {
    const float own_logit = *logit;
    add_weighted(write.routing.experts ? terms.add_to(Quad{}) : load_floats<4>(branch), own_logit, values);
    if (stores_streams) store_floats(values, row_of(job.updated, row) + joined);
  }
  // The norm's factor is applied after the product, so that one barrier serves both.
  float own_squares = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    own_squares = fmaf(values.values[i], values.values[i], own_squares);
    values.values[i] *= gains.values[i];
  }
  own_squares = lanes_sum(is_inside ? own_squares : 0);
  round_block(values, true, blocks + threadIdx.x / 16);
  __syncwarp();
  const float2 sums = weights.multiply(blocks + warp_index() * (kWarpColumns / kBlockColumns));
  if (lane_index() == 0) squares[warp_index()] = own_squares;
  if (lane_index() % 4 == 0)
    products[lane_index() / 2][warp_index()] = sums.x, products[lane_index() / 2 + 1][warp_index()] = sums.y;
  __syncthreads();

  if (blockIdx.x != 0 && warp_index() != 0) return;
  const float mean_square = __fdividef(lanes_sum(squares[lane_index()]), static_cast<float>(shape.width));
  const float factor = __fdividef(rsqrtf(mean_square + job.gate.norm.epsilon), static_cast<float>(shape.count));
  if (warp_index() == 0) {
    const auto half = load_floats<kMostWarps / 2>(&products[lane_index() / 2][lane_index() % 2 * (kMostWarps / 2)]);
    float product = 0;
#pragma unroll
    for (const float value : half.values) product += value;
    product = lanes_sum<2>(product);
    if (lane_index() % 2 == 0) partial[lane_index() / 2] = product * factor;
  }
#pragma unroll
  for (float& value : values.values) value *= factor;
  if (stores_streams) store_floats(values, row_of(job.normed, row) + joined);
}

// A block for each 64 columns of the output (x) and row (y), and a warp for each of their panels in each stream.
template <class Codec>
__global__ void __launch_bounds__(kUsualStreams* kBlockPanels* kWarp, 1)
    gate_up_kernel(const __grid_constant__ FusedGate job) {
  __shared__ WideBlock hidden[kRankBlocks];
  __shared__ __align__(16) float gated[kUsualStreams][kBlockColumns];
  const StreamsShape& shape = job.gate.shape;
  const int row = blockIdx.y, stream = warp_index() / kBlockPanels, first_column = blockIdx.x * kBlockColumns;
  const int within = warp_index() % kBlockPanels * kPanelRows + lane_index() / 4 * 2;
  const int column = stream * shape.width + first_column + within;
  let_next_kernel_start();
  const HeldWeights<Codec, kRankBlocks * kBlockColumns> weights(job.gate.up.matrices[0], column / kPanelRows, 0);
  // What no thread fills counts as zero.
  if (threadIdx.x < kRankBlocks * kBlockQuads) reinterpret_cast<uint4*>(hidden)[threadIdx.x] = {};
  if (threadIdx.x < kUsualStreams * kBlockColumns) gated[threadIdx.x / kBlockColumns][threadIdx.x % kBlockColumns] = 0;
  __syncthreads();
  const GateSums sums(shape, row_of(job.partials, row),
                      blockIdx.x == 0 && job.gate.down.count > 1 ? row_of(job.gates, row) : nullptr);
  const auto pair_of = [&](const Rows& rows) { return reinterpret_cast<float2*>(row_of(rows, row) + column); };
  const bool moves_streams = job.write.branch.values && lane_index() % 4 == 0;
  await_earlier_kernels();

  const float2 normed = *pair_of(job.normed);
  const float2 updated = moves_streams ? *pair_of(job.updated) : float2{};
  if (threadIdx.x < GateSums::kThreads) sums.store(hidden);
  __syncthreads();

  const float2 logits = weights.multiply(hidden);
  if (lane_index() % 4 == 0)
    *reinterpret_cast<float2*>(&gated[stream][within]) = {sigmoid(logits.x) * normed.x, sigmoid(logits.y) * normed.y};
  if (moves_streams) *pair_of(job.write.streams) = updated;
  __syncthreads();

  if (warp_index() != 0) return;
  const int own = lane_index() % 16 * 4;
  Quad sum{};
#pragma unroll
  for (const float* of_stream : gated) {
    const Quad part = load_floats<4>(of_stream + own);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum.values[i] = fmaf(part.values[i], job.gate.norm.scale, sum.values[i]);
  }
  if (lane_index() < 16) store_floats(sum, row_of(job.out, row) + first_column + own);
  if (job.out.rounded) round_block(sum, lane_index() < 16, blocks_of(job.out, row) + blockIdx.x);
}

}  // namespace

void read_in_decode_step(const Queue& queue, const StreamGate& gate, const StreamWrite& write, Rows gates,
                         const StreamScratch& scratch, Rows out) {
  const StreamsShape& shape = gate.shape;
  const FusedGate job{gate,
                      write,
                      write.routing.shared_outputs(write.expert_outputs),
                      gates,
                      scratch.normed,
                      scratch.logits,
                      scratch.partial_gates,
                      out};
  const int threads = divide_up(shape.width, kWarpColumns) * kWarp;
  const auto down = with_usual_codec(gate.down.matrices[0].format, [&]<class Codec>(Codec) {
    constexpr int kFewer = 768;  // Each then has the registers to fetch all its experts' outputs at once.
    return threads <= kFewer ? gate_down_kernel<Codec, kFewer> : gate_down_kernel<Codec, kMostWarps * kWarp>;
  });
  const auto up =
      with_usual_codec(gate.up.matrices[0].format, []<class Codec>(Codec) { return gate_up_kernel<Codec>; });
  launch(queue, down, dim3(gate.down.matrices[0].panels + gate.down.count - 1, shape.count, out.count), threads, 0,
         job);
  launch(queue, up, dim3(shape.width / kBlockColumns, out.count), shape.count * kBlockPanels * kWarp, 0, job);
}

}  // namespace sluice::cuda
