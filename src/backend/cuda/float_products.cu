// Products with float weights, in full precision. Lane 4g + t takes rows 2g and 2g + 1 of a panel.

#include "backend/cuda/products.cuh"

namespace sluice::cuda {
namespace {

// Of a lane's two rows, as they lie in memory. Columns past the matrix are zero. Loads pass by L1, like those of codes.
struct StoredColumns {
  uint2 words[8];

  __device__ void load(const Matrix& matrix, const std::byte* panel, int column) {
    const bool is_wide = matrix.format.type == FloatType::kF32;
    const std::byte* lines = kept(panel + static_cast<size_t>(is_wide ? column : column / 2) * kLineBytes +
                                  lane_index() / 4 * sizeof(uint2));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const bool exists = column + i < matrix.columns && (is_wide || i % 2 == 0);
      words[i] = exists ? __ldcg(reinterpret_cast<const uint2*>(lines + (is_wide ? i : i / 2) * kLineBytes)) : uint2{};
    }
  }
};

struct EightColumns {
  float2 upper[4], lower[4];

  __device__ EightColumns(FloatType type, const StoredColumns& stored) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint2 even = stored.words[2 * i], odd = stored.words[2 * i + 1];
      upper[i] = decode_pair(type, {even.x, odd.x});
      lower[i] = decode_pair(type, {even.y, odd.y});
    }
  }

  __device__ void accumulate(const Octet& x, float& upper_sum, float& lower_sum) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      upper_sum = fmaf(upper[i].y, x.values[2 * i + 1], fmaf(upper[i].x, x.values[2 * i], upper_sum));
      lower_sum = fmaf(lower[i].y, x.values[2 * i + 1], fmaf(lower[i].x, x.values[2 * i], lower_sum));
    }
  }
};

// In a decode step, a block takes up to 8 tokens and one panel, and a lane every fourth run of 8 of its warp's columns.
__device__ inline int column_of(int run) { return run * kBlockThreads + 8 * (warp_index() * 4 + lane_index() % 4); }

__device__ inline void add_and_store(const Work& work, const float2 (&totals)[kNarrowTileRows], float (&sums)[4]) {
#pragma unroll
  for (int token = 0; token < kNarrowTileRows; ++token) {
    const float2 total{lanes_sum<4>(totals[token].x), lanes_sum<4>(totals[token].y)};
    if (token % 4 == lane_index() % 4) sums[token / 4] += total.x, sums[2 + token / 4] += total.y;
  }
  __shared__ PieceSums<kBlockWarps> pieces;
  pieces.put(warp_index(), sums);
  pieces.add_and_store(work);
}

__global__ void __launch_bounds__(kBlockThreads) decode_kernel(const __grid_constant__ Product product) {
  const Work work(product, Path::kDecode);
  if (work.tile.rows > 0) prefetch_bytes(work.panel(0), static_cast<int>(product.matrix.panel_bytes));
  await_earlier_kernels();
  if (work.tile.rows == 0) return;
  float sums[4] = {};
  if (warp_index() == 0) work.start_sums(0, 0, sums);
  float2 totals[kNarrowTileRows] = {};
  for (int column = column_of(0); column < product.matrix.columns; column += kBlockThreads) {
    StoredColumns stored;
    stored.load(product.matrix, work.panel(0), column);
    const EightColumns weights(product.matrix.format.type, stored);
#pragma unroll
    for (int token = 0; token < kNarrowTileRows; ++token) {
      if (token >= work.tile.rows) break;
      weights.accumulate(load_input(product.input, work.in_row(token), column), totals[token].x, totals[token].y);
    }
  }
  add_and_store(work, totals, sums);
}

// The same sums for a matrix that is bound by latency, such as a GGUF file's router: many runs are in registers before
// the inputs are ready. That leaves room for one block on a multiprocessor, too few for a large matrix.
__global__ void __launch_bounds__(kBlockThreads) few_panels_kernel(const __grid_constant__ Product product) {
  constexpr int kRuns = 8;
  constexpr int kSharedTokens = 4;
  __shared__ __align__(16) float inputs[kSharedTokens][kRuns * kBlockThreads];
  const Matrix& matrix = product.matrix;
  const Work work(product, Path::kDecode);
  if (work.tile.rows == 0) return await_earlier_kernels();

  float sums[4] = {};
  float2 totals[kNarrowTileRows] = {};
#pragma unroll 1
  for (int first = 0; first < matrix.columns; first += kRuns * kBlockThreads) {
    StoredColumns stored[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) stored[run].load(matrix, work.panel(0), first + column_of(run));
    if (first == 0) {
      await_earlier_kernels();
      if (warp_index() == 0) work.start_sums(0, 0, sums);
    }
#pragma unroll
    for (int first_token = 0; first_token < kNarrowTileRows; first_token += kSharedTokens) {
      const int tokens = min(kSharedTokens, work.tile.rows - first_token);
      if (tokens <= 0) break;
      __syncthreads();
#pragma unroll 1
      for (int i = 0; i < tokens; ++i) {
        store_floats(load_input(product.input, work.in_row(first_token + i), first + 8 * threadIdx.x),
                     &inputs[i][8 * threadIdx.x]);
      }
      __syncthreads();
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        if (first + run * kBlockThreads >= matrix.columns) break;
        const EightColumns weights(matrix.format.type, stored[run]);
#pragma unroll
        for (int i = 0; i < kSharedTokens; ++i) {
          float2& total = totals[first_token + i];
          if (i < tokens) weights.accumulate(load_floats<8>(&inputs[i][column_of(run)]), total.x, total.y);
        }
      }
    }
  }
  add_and_store(work, totals, sums);
}

// Up to 64 tokens, whose inputs the block's 8 panels share. A lane takes tokens 2t and 2t + 1 of each 8.
__global__ void __launch_bounds__(kBlockThreads, 2) prompt_kernel(const __grid_constant__ Product product) {
  constexpr int kFragments = kPromptTileRows / 8;
  constexpr int kRowOctets = kBlockThreads / kPromptTileRows;
  // The spare floats put the four tokens that a warp reads at once into different banks.
  __shared__ __align__(16) float inputs[kPromptTileRows][8 * kRowOctets + 4];
  const Work work(product, Path::kPrompt);
  await_earlier_kernels();
  if (work.tile.rows == 0) return;
  const int copied_row = threadIdx.x / kRowOctets;
  const int copied_column = threadIdx.x % kRowOctets * 8;
  const int source_row = work.in_row(min(copied_row, work.tile.rows - 1));

  float sums[kFragments][4] = {};
#pragma unroll
  for (int f = 0; f < kFragments; ++f) work.start_sums(warp_index(), 8 * f, sums[f]);
  const std::byte* panel = work.panel(warp_index());
  for (int column = 0; column < product.matrix.columns; column += 8 * kRowOctets) {
    const Octet copied = load_input(product.input, source_row, column + copied_column);
    StoredColumns stored[kRowOctets];
#pragma unroll
    for (int i = 0; i < kRowOctets; ++i) stored[i].load(product.matrix, panel, column + 8 * i);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; ++i) inputs[copied_row][copied_column + i] = copied.values[i];
    __syncthreads();
#pragma unroll
    for (int offset = 0; offset < 8 * kRowOctets; offset += 8) {
      const EightColumns weights(product.matrix.format.type, stored[offset / 8]);
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i) {
        if (i / 2 * 8 >= work.tile.rows) break;
        weights.accumulate(load_floats<8>(&inputs[i / 2 * 8 + lane_index() % 4 * 2 + i % 2][offset]),
                           sums[i / 2][i % 2], sums[i / 2][2 + i % 2]);
      }
    }
  }
#pragma unroll
  for (int f = 0; f < kFragments; ++f) work.store_sums(warp_index(), 8 * f, sums[f]);
}

}  // namespace

ProductKernel choose_float_kernel(Path path, const Matrix& matrix, bool is_expert) {
  constexpr int kFewPanels = 32;
  if (path == Path::kPrompt) return {prompt_kernel};
  return {!is_expert && matrix.panels <= kFewPanels ? few_panels_kernel : decode_kernel};
}

}  // namespace sluice::cuda
