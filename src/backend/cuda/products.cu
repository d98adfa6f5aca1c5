// Cuts a projection into launches.

#include <algorithm>

#include "backend/cuda/products.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxGridRows = 65535;

__global__ void round_chosen_kernel(const __grid_constant__ ExpertSelection selection, const Input input) {
  await_inputs();
  const Tile tile = grouped_tile(selection, blockIdx.x);
  for (int i = warp_index(); i < tile.rows; i += kBlockWarps)
    round_chunk(input, tile.out_row(i), blockIdx.y * kChunkColumns);
}

ProductKernel choose_kernel(Path path, const Product& product) {
  const Matrix& matrix = product.matrix;
  const bool is_expert = product.selection.experts != nullptr;
  if (matrix.format.bits == 0) return choose_float_kernel(path, matrix, is_expert);
  if (path == Path::kPrompt) return choose_prompt_kernel(matrix);
  return choose_decode_kernel(matrix, is_expert ? product.selection.tokens : product.out.count, is_expert);
}

// Shares out a block's pieces and sizes its tiles. Returns the shared memory that its inputs need.
size_t plan_blocks(Path path, const ProductKernel& kernel, Product& product) {
  constexpr int kMostSharedChunks = 64;
  const int pieces = kernel.warps * kernel.warp_pieces;
  const bool is_quantized = product.matrix.format.bits != 0;
  int& shift = product.split_shift;
  while (path == Path::kDecode && 1 << shift < pieces &&
         (!is_quantized || kChunkColumns << shift < product.matrix.columns))
    ++shift;
  product.block_panels = pieces >> shift;
  product.tile_rows = path == Path::kPrompt ? kPromptTileRows
                      : product.selection.experts
                          ? 1
                          : std::min({kNarrowTileRows, product.out.count, kMostSharedChunks >> shift});
  return path == Path::kDecode && is_quantized ? sizeof(WideBlock) * kChunkBlocks * product.tile_rows << shift : 0;
}

void launch_products(const Queue& queue, Path path, const Projection& projection, const ExpertSelection& selection,
                     int strips, const Input& input, Rows out, Write write) {
  for (int next = 0; next < projection.count;) {
    Product product{.matrix = projection.matrices[next],
                    .input = input,
                    .out = out,
                    .write = write,
                    .strip_bytes = static_cast<int>(projection.matrices[next].panel_bytes) / strips,
                    .strip_width = out.width / strips,
                    .selection = selection};
    product.matrix.columns /= strips;
    const Format format = product.matrix.format;
    const ProductKernel kernel = choose_kernel(path, product);
    const size_t shared_bytes = plan_blocks(path, kernel, product);
    int blocks = 0;
    for (Product::Part& part : product.parts) {
      part.first_block = blocks;
      if (next == projection.count || projection.matrices[next].format != format) continue;
      const Matrix& matrix = projection.matrices[next];
      part = {matrix.data, selection.offsets[next], matrix.panels, projection.starts[next], blocks};
      blocks += divide_up(matrix.panels, product.block_panels);
      ++next;
    }
    const int tiles = !selection.experts      ? divide_up(out.count, product.tile_rows)
                      : path == Path::kPrompt ? selection.grouping.max_tiles
                                              : selection.tokens;
    const int shares = selection.experts && path == Path::kDecode ? selection.ranks + selection.has_shared : strips;
    for (; product.first_tile < tiles; product.first_tile += kMaxGridRows) {
      launch(queue, kernel.function, dim3(blocks, shares, std::min(kMaxGridRows, tiles - product.first_tile)),
             kernel.warps * kWarp, shared_bytes, product);
    }
  }
}

}  // namespace

void multiply(const Queue& queue, Path path, const Projection& projection, const ExpertSelection& selection,
              const Input& input, Rows out, Write write) {
  launch_products(queue, path, projection, selection, 1, input, out, write);
}

void multiply_in_strips(const Queue& queue, const Projection& projection, int strips, Rows in, Rows out) {
  launch_products(queue, Path::kPrompt, projection, {}, strips, {in}, out, Write::kSet);
}

void round_chosen_rows(const Queue& queue, const ExpertSelection& selection, const Input& input) {
  const dim3 grid(selection.grouping.max_tiles, divide_up(input.rows.width, kChunkColumns));
  launch(queue, round_chosen_kernel, grid, kBlockThreads, 0, selection, input);
}

}  // namespace sluice::cuda
