#pragma once

// What the kernels of matrix products share. A block takes some panels (x) and one tile of tokens (z), or in a
// decode step one choice (y) of one token. In a prompt, y is a strip of the columns. How a sum is cut up depends on the
// matrix and the path alone, so a token's result does not depend on the others.

#include "backend/cuda/superblocks.cuh"

namespace sluice::cuda {

constexpr int kNarrowTileRows = 8;

// Matrices that differ only in their rows, which one kernel can handle.
struct Product {
  struct Part {
    const std::byte* data;
    size_t offset;  // Within an expert's blob.
    int panels;
    int start;
    int first_block;
  };

  Matrix matrix;
  Part parts[Projection::kMaxMatrices];
  Input input;
  Rows out;
  Write write;
  int first_tile;
  int tile_rows;
  int block_panels;
  int split_shift;  // log2 of the pieces into which a block cuts a panel's columns.
  int strip_bytes;  // Of a panel.
  int strip_width;  // Of the output.
  ExpertSelection selection;
};

struct Tile {
  const std::byte* blob;  // Null for the projection's own weights.
  int rows;               // 0 if there is nothing to do.
  int first;
  int first_input;
  const int* choices = nullptr;

  __device__ int out_row(int i) const { return choices ? choices[first + i] : first + i; }
};

__device__ inline const std::byte* find_blob(const ExpertTable& table, int expert) {
  if (table.listed == 0) return table.base + expert * table.stride;
  int low = 0;
  for (int high = table.listed; high - low > 1;) {
    const int middle = (low + high) / 2;
    (table.ids[middle] <= expert ? low : high) = middle;
  }
  return table.ids[low] == expert ? table.base + table.places[low] * table.stride : nullptr;
}

__device__ inline Tile grouped_tile(const ExpertSelection& selection, int index) {
  const Grouping::Tile tile = selection.grouping.tiles[index];
  const std::byte* blob = find_blob(selection.table, tile.expert);
  return {blob, blob ? tile.rows : 0, tile.first, 0, selection.grouping.choices};
}

// What a block works on.
struct Work {
  const Product& product;
  Path path;
  Product::Part part;
  int first_panel;
  Tile tile;

  // Experts cannot be found before the routes are known. An MLP's first product waits for those before it lets the
  // second start, which can then fetch its weights early, like a dense one.
  __device__ Work(const Product& product, Path path) : product(product), path(path), part(product.parts[0]) {
#pragma unroll
    for (int i = 1; i < Projection::kMaxMatrices; ++i) {
      if (static_cast<int>(blockIdx.x) >= product.parts[i].first_block) part = product.parts[i];
    }
    first_panel = (blockIdx.x - part.first_block) * product.block_panels;
    if (path == Path::kPrompt)
      part.data += blockIdx.y * product.strip_bytes, part.start += blockIdx.y * product.strip_width;
    const ExpertSelection& selection = product.selection;
    const int index = product.first_tile + blockIdx.z;
    const bool is_second = product.input.up_start != 0;
    if (selection.experts && (path == Path::kPrompt || !is_second)) await_earlier_kernels();
    let_next_kernel_start();
    if (!selection.experts) {
      const int first = index * product.tile_rows;
      tile = {nullptr, min(product.tile_rows, product.out.count - first), first, first};
    } else if (path == Path::kPrompt) {
      tile = grouped_tile(selection, index);
    } else if (static_cast<int>(blockIdx.y) < selection.ranks) {
      const int choice = index * selection.ranks + blockIdx.y;
      // Not through L1, which only a wait brings up to date.
      const std::byte* blob = find_blob(selection.table, __ldcg(selection.experts + choice));
      tile = {blob, blob ? 1 : 0, choice, is_second ? choice : index};
    } else {
      const int row = selection.tokens * selection.ranks + index;
      tile = {nullptr, 1, row, is_second ? row : index};
    }
  }

  // Panels past the last repeat it, so that their warps can take part in everything but the stores.
  __device__ const std::byte* panel(int index) const {
    return (tile.blob ? tile.blob + part.offset : part.data) +
           min(first_panel + index, part.panels - 1) * product.matrix.panel_bytes;
  }

  __device__ int in_row(int i) const {
    if (!tile.choices) return tile.first_input + i;
    return product.input.up_start != 0 ? tile.out_row(i) : tile.out_row(i) / product.selection.ranks;
  }

  // Calls use(place, i) for each of the lane's two tokens: t and t + 4 in a decode step, and otherwise 2t and 2t + 1.
  template <class Use>
  __device__ void for_each_output(int panel_index, int first_token, Use use) const {
    if (first_panel + panel_index >= part.panels) return;
    const int column = part.start + (first_panel + panel_index) * kPanelRows + lane_index() / 4 * 2;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = first_token + (path == Path::kDecode ? lane_index() % 4 + 4 * i : lane_index() % 4 * 2 + i);
      if (token < tile.rows) use(*reinterpret_cast<float2*>(row_of(product.out, tile.out_row(token)) + column), i);
    }
  }

  // Sums start from what they are added to, so that it arrives with the inputs.
  __device__ void start_sums(int panel_index, int first_token, float (&sums)[4]) const {
    if (product.write != Write::kAdd) return;
    for_each_output(panel_index, first_token, [&](float2 place, int i) { sums[i] = place.x, sums[2 + i] = place.y; });
  }

  __device__ void store_sums(int panel_index, int first_token, const float (&sums)[4]) const {
    for_each_output(panel_index, first_token, [&](float2& place, int i) { place = {sums[i], sums[2 + i]}; });
  }
};

// The sums of a block's pieces, of which successive ones belong to one panel.
template <int kPieces>
struct PieceSums {
  float4 pieces[kPieces][kWarp];

  __device__ void put(int piece, const float (&sums)[4]) {
    pieces[piece][lane_index()] = {sums[0], sums[1], sums[2], sums[3]};
  }

  // By all threads of the block.
  __device__ void add_and_store(const Work& work) const {
    const int count = 1 << work.product.split_shift;
    __syncthreads();
    for (int panel = warp_index(); panel < work.product.block_panels; panel += kBlockWarps) {
      float sums[4] = {};
#pragma unroll 8
      for (int i = 0; i < count; ++i) {
        const float4 piece = pieces[panel * count + i][lane_index()];
        sums[0] += piece.x, sums[1] += piece.y, sums[2] += piece.z, sums[3] += piece.w;
      }
      work.store_sums(panel, 0, sums);
    }
  }
};

// Returns pick(codec) for a quantised matrix.
template <class Pick>
auto with_codec(const Matrix& matrix, Pick pick) {
  // What most of MLX's and GGUF's files are made of.
  if (FixedCodec<FloatType::kBF16, 4, 64, Scheme::kAffine> mlx; mlx.suits(matrix)) return pick(mlx);
  if (FixedCodec<FloatType::kBF16, 8, 64, Scheme::kAffine> mlx; mlx.suits(matrix)) return pick(mlx);
  if (FixedCodec<FloatType::kF16, 4, 32, Scheme::kAffine> q4_1; q4_1.suits(matrix)) return pick(q4_1);
  if (FixedCodec<FloatType::kF16, 4, 32, Scheme::kSymmetric> q4_0; q4_0.suits(matrix)) return pick(q4_0);
  if (FixedCodec<FloatType::kF16, 8, 32, Scheme::kSymmetric> q8_0; q8_0.suits(matrix)) return pick(q8_0);
  const Format format = matrix.format;
  if (is_superblock(format.scheme))
    return with_superblock(format.scheme, [&]<class Type>(Type) { return pick(SuperblockCodec<Type>()); });
  const auto by_group = [&]<int kBits>(std::integral_constant<int, kBits>) {
    if constexpr (kBits == 2 || kBits == 3 || kBits == 6) {
      if (format.group == 16) return pick(Codec<kBits, 16>());
    }
    return format.group == 32 ? pick(Codec<kBits, 32>()) : pick(Codec<kBits, 64>());
  };
  if (has_table(format.scheme)) return format.group == 16 ? pick(Codec<4, 16, true>()) : pick(Codec<4, 32, true>());
  if (format.bits == 2) return by_group(std::integral_constant<int, 2>());
  if (format.bits == 3) return by_group(std::integral_constant<int, 3>());
  if (format.bits == 4) return by_group(std::integral_constant<int, 4>());
  if (format.bits == 5) return by_group(std::integral_constant<int, 5>());
  if (format.bits == 6) return by_group(std::integral_constant<int, 6>());
  return by_group(std::integral_constant<int, 8>());
}

struct ProductKernel {
  void (*function)(Product);
  int warp_pieces = 1;
  int warps = kBlockWarps;
};

// The choice changes no bit of the result.
ProductKernel choose_decode_kernel(const Matrix& matrix, int tokens, bool is_expert);
ProductKernel choose_prompt_kernel(const Matrix& matrix);
ProductKernel choose_float_kernel(Path path, const Matrix& matrix, bool is_expert);

}  // namespace sluice::cuda
