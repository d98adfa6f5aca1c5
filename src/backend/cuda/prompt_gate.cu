// A prompt's read of the residual streams. The way up ends in the mix, since its logits are as large as the streams,
// and storing them would take longer than the product.

#include "backend/cuda/streams.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMixTokens = 32, kMixFragments = kMixTokens / 8;
constexpr int kMixThreads = kBlockPanels * kWarp;

// A block for each row.
__global__ void gate_sums_kernel(const StreamsShape shape, const Rows partials, const Rows hidden, const Rows gates) {
  const GateSums sums(shape, row_of(partials, blockIdx.x), gates.values ? row_of(gates, blockIdx.x) : nullptr);
  await_inputs();
  sums.store(blocks_of(hidden, blockIdx.x));
}

// A block for each 64 columns of the output (x) and tile of rows (y). A warp takes the same panel of each stream.
template <class Codec>
__global__ void __launch_bounds__(kMixThreads, 3)
    gate_mix_kernel(const __grid_constant__ StreamGate gate, const Rows hidden, const Rows normed, const Rows out) {
  using Stored = Stretch<Codec, Codec::kStep>;
  // Four blocks to a row put neighbouring tokens into different banks.
  __shared__ WideBlock staged[(kRankBlocks + kChunkBlocks - 1) / kChunkBlocks][kMixTokens][kChunkBlocks];
  __shared__ __align__(16) float mixed[kMixTokens][kBlockColumns + 4];
  const auto input = [&](int token, int block) -> WideBlock& {
    return staged[block / kChunkBlocks][token][block % kChunkBlocks];
  };
  const StreamsShape& shape = gate.shape;
  const Matrix& matrix = gate.up.matrices[0];
  const int blocks = (shape.rank + kBlockColumns - 1) / kBlockColumns;
  const int first_row = blockIdx.y * kMixTokens, first_column = blockIdx.x * kBlockColumns;
  // Rows and streams past the last repeat it, and their results are dropped.
  const auto row_of_token = [&](int token) { return min(first_row + token, out.count - 1); };
  const auto start_of = [&](int stream) { return min(stream, shape.count - 1) * shape.width + first_column; };
  Stored next[kUsualStreams];
  const auto load_weights = [&](int step) {
#pragma unroll
    for (int stream = 0; stream < kUsualStreams; ++stream) {
      next[stream].load(matrix, matrix.data + (start_of(stream) / kPanelRows + warp_index()) * matrix.panel_bytes,
                        step * Codec::kStep);
    }
  };
  load_weights(0);
  await_inputs();

  constexpr int kRowThreads = kMixThreads / kMixTokens;
  const int own_token = threadIdx.x / kRowThreads, own_row = row_of_token(own_token);
  for (int quad = threadIdx.x % kRowThreads; quad < blocks * kBlockQuads; quad += kRowThreads) {
    copy_to_shared(reinterpret_cast<uint4*>(&input(own_token, quad / kBlockQuads)) + quad % kBlockQuads,
                   reinterpret_cast<const uint4*>(blocks_of(hidden, own_row)) + quad);
  }
  const float* gated = row_of(normed, own_row) + start_of(threadIdx.x % kRowThreads);
  prefetch_to_l2(gated), prefetch_to_l2(gated + kBlockColumns / 2);
  await_copies();
  __syncthreads();

  float logits[kUsualStreams][kMixFragments][4] = {};
#pragma unroll 1
  for (int step = 0; step * Codec::kStep < shape.rank; ++step) {
    Unpacked<Codec> weights[kUsualStreams];
#pragma unroll
    for (int stream = 0; stream < kUsualStreams; ++stream) weights[stream] = next[stream].unpack(matrix, 0);
    load_weights(step + 1);
#pragma unroll
    for (int f = 0; f < kMixFragments; ++f) {
      const int block = Stored::block_of(step), first = 8 * f + lane_index() % 4 * 2;
      const EightTokens<Codec> tokens(input(8 * f + lane_index() / 4, block), input(first, block),
                                      input(first + 1, block), Stored::half_of(step));
#pragma unroll
      for (int stream = 0; stream < kUsualStreams; ++stream) weights[stream].accumulate(tokens, logits[stream][f]);
    }
  }

  const int within = warp_index() * kPanelRows + lane_index() / 4 * 2;
#pragma unroll
  for (int i = 0; i < 2 * kMixFragments; ++i) {
    const int token = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    float2 sum{};
#pragma unroll
    for (int stream = 0; stream < kUsualStreams; ++stream) {
      const auto values =
          *reinterpret_cast<const float2*>(row_of(normed, row_of_token(token)) + start_of(stream) + within);
      const float* own = logits[stream][i / 2] + i % 2;
      if (stream < shape.count) sum = {fmaf(sigmoid(own[0]), values.x, sum.x), fmaf(sigmoid(own[2]), values.y, sum.y)};
    }
    *reinterpret_cast<float2*>(&mixed[token][within]) = {sum.x * gate.norm.scale, sum.y * gate.norm.scale};
  }
  __syncthreads();
  for (int token = threadIdx.x / 8; token < kMixTokens; token += kMixThreads / 8) {
    const int row = first_row + token, column = threadIdx.x % 8 * 8;
    const Octet octet = load_floats<8>(&mixed[token][column]);
    if (row < out.count) store_floats(octet, row_of(out, row) + first_column + column);
    if (out.rounded) round_block(octet, row < out.count, blocks_of(out, row) + blockIdx.x);
  }
}

}  // namespace

void read_in_prompt(const Queue& queue, const StreamGate& gate, Rows gates, const StreamScratch& scratch, Rows out) {
  const StreamsShape& shape = gate.shape;
  const Rows normed = scratch.normed.slice(0, out.count), partials = scratch.partial_gates.slice(0, out.count);
  multiply_in_strips(queue, gate.down, shape.count, normed, partials);
  launch(queue, gate_sums_kernel, out.count, GateSums::kThreads, 0, shape, partials, scratch.hidden.rows,
         gate.down.count > 1 ? gates : Rows{});
  launch(queue, with_usual_codec(gate.up.matrices[0].format, []<class Codec>(Codec) { return gate_mix_kernel<Codec>; }),
         dim3(shape.width / kBlockColumns, divide_up(out.count, kMixTokens)), kMixThreads, 0, gate, scratch.hidden.rows,
         normed, out);
}

}  // namespace sluice::cuda
