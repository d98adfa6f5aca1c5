// Matrix products. A block takes some panels (x) and one tile of tokens (y). How a sum is cut up depends on the
// matrix and the path alone, so a token's result does not depend on the others.

#include "backend/cuda/products.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxGridRows = 65535;

// Up to 8 tokens. Each warp rounds the columns that it multiplies, so no kernel is needed in between.
template <class Codec>
__global__ void __launch_bounds__(kBlockThreads) decode_kernel(const __grid_constant__ Product product) {
  auto* rounded = dynamic_shared_memory<WideBlock>();
  const Work work(product);
  if (work.tile.rows == 0) return;
  const Matrix& matrix = work.matrix();
  WideBlock* blocks = rounded + warp_index() * product.tile_rows * kChunkBlocks;
  const auto token_blocks = [&](int token) { return blocks + min(token, work.tile.rows - 1) * kChunkBlocks; };
  const WideBlock* own = token_blocks(lane_index() / 4);
  const WideBlock* first = token_blocks(lane_index() % 4 * 2);
  const WideBlock* second = token_blocks(lane_index() % 4 * 2 + 1);

  int column = warp_index() % product.panel_warps * kChunkColumns;
  Chunk<Codec> chunk;
  chunk.load(matrix, work.panel, column);
  await_inputs();
  float sums[4] = {};
  while (column < matrix.columns) {
    for (int i = 0; i < work.tile.rows; ++i)
      round_chunk(product.input, work.in_row(i), column, blocks + i * kChunkBlocks);
    __syncwarp();
    chunk.for_each_step(matrix, column, [&](const auto& weights, int block, int half) {
      weights.accumulate(own[block], first[block], second[block], half, sums);
    });
    __syncwarp();
    chunk.load(matrix, work.panel, column += product.panel_warps * kChunkColumns);
  }
  if (add_across_warps(product.panel_warps, sums)) work.store_fragment(0, sums);
}

// Up to 64 tokens, whose rounded chunks the block's 8 panels share.
template <class Codec>
__global__ void __launch_bounds__(kBlockThreads, 2) prompt_kernel(const __grid_constant__ Product product) {
  constexpr int kFragments = kPromptTileRows / 8;
  constexpr int kBlockQuads = sizeof(WideBlock) / sizeof(uint4);
  constexpr int kRowThreads = kBlockThreads / kPromptTileRows;
  __shared__ WideBlock rounded[kPromptTileRows][kChunkBlocks];
  const Work work(product);
  await_inputs();
  if (work.tile.rows == 0) return;
  const Matrix& matrix = work.matrix();
  const int fragments = (work.tile.rows + 7) / 8;
  const int copied_row = threadIdx.x / kRowThreads;
  const WideBlock* source = blocks_of(product.input.rows, work.in_row(min(copied_row, work.tile.rows - 1)));

  float sums[kFragments][4] = {};
  for (int column = 0; column < matrix.columns; column += kChunkColumns, source += kChunkBlocks) {
    Chunk<Codec> chunk;
    chunk.load(matrix, work.panel, column);
    const int quads =
        copied_row < 8 * fragments
            ? min(kChunkBlocks, (matrix.columns - column + kBlockColumns - 1) / kBlockColumns) * kBlockQuads
            : 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kChunkBlocks * kBlockQuads / kRowThreads; ++i) {
      const int quad = i * kRowThreads + threadIdx.x % kRowThreads;
      if (quad < quads)
        reinterpret_cast<uint4*>(rounded[copied_row])[quad] = reinterpret_cast<const uint4*>(source)[quad];
    }
    __syncthreads();
    chunk.for_each_step(matrix, column, [&](const auto& weights, int block, int half) {
      const int own = lane_index() / 4;
      const int first = lane_index() % 4 * 2;
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        if (f >= fragments) break;
        weights.accumulate(rounded[8 * f + own][block], rounded[8 * f + first][block],
                           rounded[8 * f + first + 1][block], half, sums[f]);
      }
    });
  }
#pragma unroll
  for (int f = 0; f < kFragments; ++f) work.store_fragment(8 * f, sums[f]);
}

__global__ void round_chosen_kernel(const __grid_constant__ ExpertSelection selection, const Input input) {
  await_inputs();
  const Tile tile = grouped_tile(selection, blockIdx.x);
  for (int i = warp_index(); i < tile.rows; i += kBlockWarps) {
    const int row = tile.out_row(i);
    round_chunk(input, row, blockIdx.y * kChunkColumns, blocks_of(input.rows, row) + blockIdx.y * kChunkBlocks);
  }
}

template <class Codec>
Kernel quantized_kernel(Path path) {
  return path == Path::kDecode ? decode_kernel<Codec> : prompt_kernel<Codec>;
}

template <int kBits>
Kernel choose_by_group(Path path, int group) {
  if constexpr (kBits == 2 || kBits == 3 || kBits == 6) {
    if (group == 16) return quantized_kernel<Codec<kBits, 16>>(path);
  }
  return group == 32 ? quantized_kernel<Codec<kBits, 32>>(path) : quantized_kernel<Codec<kBits, 64>>(path);
}

Kernel choose_kernel(Path path, Format format) {
  if (format.scheme == Scheme::kNonlinear || format.scheme == Scheme::kE2m1) {
    return format.group == 16 ? quantized_kernel<Codec<4, 16, true>>(path) : quantized_kernel<Codec<4, 32, true>>(path);
  }
  if (format.bits == 2) return choose_by_group<2>(path, format.group);
  if (format.bits == 3) return choose_by_group<3>(path, format.group);
  if (format.bits == 4) return choose_by_group<4>(path, format.group);
  if (format.bits == 5) return choose_by_group<5>(path, format.group);
  if (format.bits == 6) return choose_by_group<6>(path, format.group);
  if (format.bits == 8) return choose_by_group<8>(path, format.group);
  return choose_float_kernel(path);
}

int choose_panel_warps(Path path, const Matrix& matrix) {
  if (path == Path::kPrompt) return 1;
  if (matrix.format.bits == 0) return kBlockWarps;
  int warps = 1;
  while (warps < kBlockWarps && warps * kChunkColumns < matrix.columns) warps *= 2;
  return warps;
}

}  // namespace

void multiply(const Queue& queue, Path path, const Projection& projection, const ExpertSelection& selection,
              const Input& input, Rows out, Write write) {
  for (int next = 0; next < projection.count;) {
    const Matrix& first = projection.matrices[next];
    const Kernel kernel = choose_kernel(path, first.format);
    const bool rounds_itself = path == Path::kDecode && first.format.bits != 0;
    Product product{.selection = selection, .input = input, .out = out, .write = write};
    product.grouped = selection.experts && path == Path::kPrompt;
    product.panel_warps = choose_panel_warps(path, first);
    product.tile_rows = path == Path::kPrompt ? kPromptTileRows
                        : selection.experts   ? 1
                                              : std::min(kNarrowTileRows, out.count);
    int blocks = 0;
    for (int i = 0; next < projection.count && choose_kernel(path, projection.matrices[next].format) == kernel;
         ++i, ++next) {
      product.matrices[i] = projection.matrices[next];
      product.starts[i] = projection.starts[next];
      product.selection.offsets[i] = selection.offsets[next];
      product.end_blocks[i] = blocks += divide_up(product.matrices[i].panels * product.panel_warps, kBlockWarps);
    }
    const int tiles = product.grouped ? selection.grouping.max_tiles : divide_up(out.count, product.tile_rows);
    const size_t shared_bytes = rounds_itself ? sizeof(WideBlock) * kChunkBlocks * kBlockWarps * product.tile_rows : 0;
    for (; product.first_tile < tiles; product.first_tile += kMaxGridRows) {
      launch(queue, kernel, dim3(blocks, std::min(kMaxGridRows, tiles - product.first_tile)), kBlockThreads,
             shared_bytes, product);
    }
  }
}

void round_chosen_rows(const Queue& queue, const ExpertSelection& selection, const Input& input) {
  const dim3 grid(selection.grouping.max_tiles, divide_up(input.rows.width, kChunkColumns));
  launch(queue, round_chosen_kernel, grid, kBlockThreads, 0, selection, input);
}

}  // namespace sluice::cuda
