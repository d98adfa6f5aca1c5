// Products with float weights, in full precision. Lane 4g + t takes rows 2g and 2g + 1 of a panel.

#include "backend/cuda/products.cuh"

namespace sluice::cuda {
namespace {

// Of a lane's two rows. Columns past the matrix are zero.
struct EightColumns {
  float2 upper[4], lower[4];

  __device__ EightColumns(const Matrix& matrix, const std::byte* panel, int column) {
    const FloatType type = matrix.format.type;
    const auto word = [&](int i) {
      const std::byte* line =
          panel + static_cast<size_t>(type == FloatType::kF32 ? column + i : (column + i) / 2) * kLineBytes;
      return column + i < matrix.columns ? __ldg(reinterpret_cast<const uint2*>(line) + lane_index() / 4) : uint2{};
    };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint2 even = word(2 * i);
      const uint2 odd = type == FloatType::kF32 ? word(2 * i + 1) : uint2{};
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

// Up to 8 tokens and one panel. A lane takes every fourth run of 8 of its warp's columns.
__global__ void __launch_bounds__(kBlockThreads) decode_kernel(const __grid_constant__ Product product) {
  const Work work(product, Path::kDecode);
  if (work.tile.rows > 0) prefetch_bytes(work.panel(0), static_cast<int>(product.matrix.panel_bytes));
  await_earlier_kernels();
  if (work.tile.rows == 0) return;
  float sums[4] = {};
  if (warp_index() == 0) work.start_sums(0, 0, sums);
  float2 totals[kNarrowTileRows] = {};
  for (int column = 8 * (warp_index() * 4 + lane_index() % 4); column < product.matrix.columns;
       column += kBlockThreads) {
    const EightColumns weights(product.matrix, work.panel(0), column);
#pragma unroll
    for (int token = 0; token < kNarrowTileRows; ++token) {
      if (token >= work.tile.rows) break;
      weights.accumulate(load_input(product.input, work.in_row(token), column), totals[token].x, totals[token].y);
    }
  }
#pragma unroll
  for (int token = 0; token < kNarrowTileRows; ++token) {
    const float2 total{lanes_sum<4>(totals[token].x), lanes_sum<4>(totals[token].y)};
    if (token % 4 == lane_index() % 4) sums[token / 4] += total.x, sums[2 + token / 4] += total.y;
  }
  __shared__ PieceSums<kBlockWarps> pieces;
  pieces.put(warp_index(), sums);
  pieces.add_and_store(work);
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
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; ++i) inputs[copied_row][copied_column + i] = copied.values[i];
    __syncthreads();
#pragma unroll
    for (int offset = 0; offset < 8 * kRowOctets; offset += 8) {
      const EightColumns weights(product.matrix, panel, column + offset);
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i) {
        if (i / 2 * 8 >= work.tile.rows) break;
        weights.accumulate(load_octet(&inputs[i / 2 * 8 + lane_index() % 4 * 2 + i % 2][offset]), sums[i / 2][i % 2],
                           sums[i / 2][2 + i % 2]);
      }
    }
  }
#pragma unroll
  for (int f = 0; f < kFragments; ++f) work.store_sums(warp_index(), 8 * f, sums[f]);
}

}  // namespace

ProductKernel choose_float_kernel(Path path) { return {path == Path::kDecode ? decode_kernel : prompt_kernel}; }

}  // namespace sluice::cuda
