// A decode step's read of the residual streams in two kernels instead of four, since such a step is bound by the number
// of its kernels. Each has all its weights in registers by the time that its inputs are ready.

#include "backend/cuda/fragments.cuh"
#include "backend/cuda/streams.cuh"

namespace sluice::cuda {
namespace {

constexpr int kBlockPanels = kBlockColumns / kPanelRows;
constexpr int kRankChunks = 2;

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

// Adds a chunk of one token's product. Lanes 4g get the sums of rows 2g and 2g + 1, in places 0 and 2.
template <class Codec>
__device__ inline void multiply_chunk(const Matrix& matrix, const Stretch<Codec, kChunkColumns>& chunk,
                                      const WideBlock* blocks, float (&sums)[4]) {
#pragma unroll
  for (int step = 0; step < chunk.kSteps; ++step) {
    const WideBlock& block = blocks[chunk.block_of(step)];
    chunk.unpack(matrix, step).accumulate(FourTokens<Codec>(block, block, chunk.half_of(step)), sums);
  }
}

// A block for each panel of the way down (x), stream (y) and row (z), and a warp for each chunk of the stream. Every
// panel's block repeats the write and the norm, which takes less time than waiting for another kernel's.
template <class Codec>
__global__ void __launch_bounds__(kMostStreamThreads) gate_down_kernel(const __grid_constant__ FusedGate job) {
  constexpr int kMostWarps = kMostStreamThreads / kWarp;
  __shared__ WideBlock blocks[kMostWarps][kChunkBlocks];
  __shared__ float products[kMostWarps][kPanelRows], squares[kMostWarps];
  const StreamsShape& shape = job.gate.shape;
  const Projection& down = job.gate.down;
  const int stream = blockIdx.y, row = blockIdx.z;
  const int part = static_cast<int>(blockIdx.x) < down.matrices[0].panels ? 0 : 1;
  const int panel = blockIdx.x - part * down.matrices[0].panels;
  const Matrix& matrix = down.matrices[part];
  const StreamColumns columns{shape, 8 * static_cast<int>(threadIdx.x)};
  const bool is_inside = columns.column < shape.width;
  let_next_kernel_start();
  Stretch<Codec, kChunkColumns> chunk;
  chunk.load(matrix, matrix.data + panel * matrix.panel_bytes, stream * shape.width + warp_index() * kChunkColumns);
  const Octet gains = is_inside ? columns.load(job.gate.norm.gain, stream) : Octet{};
  await_earlier_kernels();

  Octet values = is_inside ? columns.load(row_of(job.write.streams, row), stream) : Octet{};
  if (is_inside && job.write.branch.values) {
    const float logit = row_of(job.write.gates, row)[shape.weights_start() + stream];
    add_weighted(load_branch(job.write, job.shared_outputs, row, columns.column), logit, values);
    if (blockIdx.x == 0) columns.store(values, row_of(job.updated, row), stream);
  }
  // The norm's factor is applied after the product, so that one barrier serves both.
  float own_squares = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    own_squares = fmaf(values.values[i], values.values[i], own_squares);
    values.values[i] *= gains.values[i];
  }
  round_chunk(values, kChunkColumns, blocks[warp_index()]);
  own_squares = lanes_sum(own_squares);
  __syncwarp();
  float sums[4] = {};
  multiply_chunk(matrix, chunk, blocks[warp_index()], sums);
  if (lane_index() == 0) squares[warp_index()] = own_squares;
  if (lane_index() % 4 == 0)
    products[warp_index()][lane_index() / 2] = sums[0], products[warp_index()][lane_index() / 2 + 1] = sums[2];
  __syncthreads();

  float all_squares = 0, product = 0;
  for (int warp = 0; warp < static_cast<int>(blockDim.x) / kWarp; ++warp)
    all_squares += squares[warp], product += products[warp][threadIdx.x % kPanelRows];
  const float factor =
      rsqrtf(all_squares / static_cast<float>(shape.width) + job.gate.norm.epsilon) / static_cast<float>(shape.count);
  if (threadIdx.x < kPanelRows) {
    row_of(job.partials, row)[stream * shape.gates_width() + down.starts[part] + panel * kPanelRows + threadIdx.x] =
        product * factor;
  }
  if (blockIdx.x != 0 || !is_inside) return;
#pragma unroll
  for (float& value : values.values) value *= factor;
  columns.store(values, row_of(job.normed, row), stream);
}

// Of the streams' parts of a row of gates.
__device__ inline Octet sum_partials(const FusedGate& job, int row, int column) {
  const StreamsShape& shape = job.gate.shape;
  Octet parts[kUsualStreams] = {}, sum{};
#pragma unroll
  for (int stream = 0; stream < kUsualStreams; ++stream) {
    if (stream < shape.count)
      parts[stream] = load_octet(row_of(job.partials, row) + stream * shape.gates_width() + column);
  }
#pragma unroll
  for (int i = 0; i < 8 * kUsualStreams; ++i) sum.values[i % 8] += parts[i / 8].values[i % 8];
  return sum;
}

// A block for each 64 columns of the output (x) and row (y), and a warp for each of their panels in each stream.
template <class Codec>
__global__ void __launch_bounds__(kMostStreamThreads) gate_up_kernel(const __grid_constant__ FusedGate job) {
  __shared__ WideBlock blocks[kRankChunks][kChunkBlocks];
  __shared__ __align__(16) float gated[kUsualStreams][kBlockColumns];
  const StreamsShape& shape = job.gate.shape;
  const Matrix& matrix = job.gate.up.matrices[0];
  const int row = blockIdx.y, stream = warp_index() / kBlockPanels;
  const int within = warp_index() % kBlockPanels * kPanelRows + lane_index() / 4 * 2;
  const int column = stream * shape.width + blockIdx.x * kBlockColumns + within;
  let_next_kernel_start();
  Stretch<Codec, kChunkColumns> chunks[kRankChunks];
#pragma unroll
  for (int i = 0; i < kRankChunks; ++i)
    chunks[i].load(matrix, matrix.data + column / kPanelRows * matrix.panel_bytes, i * kChunkColumns);
  await_earlier_kernels();

  const auto pair_of = [&](const Rows& rows) { return reinterpret_cast<float2*>(row_of(rows, row) + column); };
  const float2 normed = *pair_of(job.normed);
  const bool moves_streams = job.write.branch.values && lane_index() % 4 == 0;
  const float2 updated = moves_streams ? *pair_of(job.updated) : float2{};
  if (warp_index() < kRankChunks) {
    const int first = 8 * threadIdx.x;
    Octet hidden = first < shape.rank ? sum_partials(job, row, first) : Octet{};
#pragma unroll
    for (float& value : hidden.values) value = silu(value);
    round_chunk(hidden, kChunkColumns, blocks[warp_index()]);
  } else if (blockIdx.x == 0 && threadIdx.x == kRankChunks * kWarp && job.gate.down.count > 1) {
    store_octet(sum_partials(job, row, shape.weights_start()), row_of(job.gates, row) + shape.weights_start());
  }
  __syncthreads();

  float logits[4] = {};
#pragma unroll
  for (int i = 0; i < kRankChunks; ++i) {
    if (i * kChunkColumns < shape.rank) multiply_chunk(matrix, chunks[i], blocks[i], logits);
  }
  if (lane_index() % 4 == 0)
    gated[stream][within] = sigmoid(logits[0]) * normed.x, gated[stream][within + 1] = sigmoid(logits[2]) * normed.y;
  if (moves_streams) *pair_of(job.write.streams) = updated;
  __syncthreads();

  if (warp_index() != 0) return;
  Octet sum{};
  for (int each = 0; each < shape.count; ++each) {
    const Octet part = load_octet(&gated[each][lane_index() % 8 * 8]);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum.values[i] = fmaf(part.values[i], job.gate.norm.scale, sum.values[i]);
  }
  if (lane_index() < 8) store_octet(sum, row_of(job.out, row) + blockIdx.x * kBlockColumns + 8 * lane_index());
  if (job.out.rounded) round_chunk(sum, kBlockColumns, blocks_of(job.out, row) + blockIdx.x);
}

bool is_usual(Format format) {
  return (format.bits == 4 || format.bits == 8) && (format.group == 32 || format.group == 64) &&
         (format.scheme == Scheme::kAffine || format.scheme == Scheme::kSymmetric);
}

template <class Pick>
auto with_usual_codec(Format format, Pick pick) {
  if (format.bits == 4) return format.group == 32 ? pick(Codec<4, 32>()) : pick(Codec<4, 64>());
  return format.group == 32 ? pick(Codec<8, 32>()) : pick(Codec<8, 64>());
}

}  // namespace

bool can_fuse_gate(const StreamGate& gate) {
  const StreamsShape& shape = gate.shape;
  const Format down = gate.down.matrices[0].format;
  return shape.count <= kUsualStreams && shape.width % kBlockColumns == 0 && shape.width <= 8 * kMostStreamThreads &&
         shape.rank <= kRankChunks * kChunkColumns && is_usual(down) &&
         gate.down.matrices[gate.down.count - 1].format == down && is_usual(gate.up.matrices[0].format);
}

void read_with_fused_gate(const Queue& queue, const StreamGate& gate, const StreamWrite& write, Rows gates,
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
  const auto down =
      with_usual_codec(gate.down.matrices[0].format, []<class Codec>(Codec) { return gate_down_kernel<Codec>; });
  const auto up =
      with_usual_codec(gate.up.matrices[0].format, []<class Codec>(Codec) { return gate_up_kernel<Codec>; });
  launch(queue, down, dim3(gate.down.matrices[0].panels + gate.down.count - 1, shape.count, out.count),
         divide_up(shape.width, kChunkColumns) * kWarp, 0, job);
  launch(queue, up, dim3(shape.width / kBlockColumns, out.count), shape.count * kBlockPanels * kWarp, 0, job);
}

}  // namespace sluice::cuda
