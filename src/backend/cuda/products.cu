// Matrix products. A block takes some panels (x) and one tile of tokens (y). How a sum is cut up depends on the
// matrix and the path alone, so a token's result does not depend on the others.

#include "backend/cuda/fragments.cuh"

namespace sluice::cuda {
namespace {

constexpr int kNarrowTileRows = 8;
constexpr int kMaxGridRows = 65535;

// Matrices that one kernel can handle.
struct Product {
  Matrix matrices[Projection::kMaxMatrices];
  int starts[Projection::kMaxMatrices];
  int end_blocks[Projection::kMaxMatrices];
  ExpertSelection selection;
  Input input;
  Rows out;
  Write write;
  int first_tile;
  int tile_rows;
  bool grouped;
  int panel_warps;  // Warps that share a panel and split its columns.
};

struct Tile {
  const std::byte* blob;
  const int* choices;
  int first;
  int rows;  // 0 if there is nothing to do.

  __device__ int out_row(int i) const { return choices ? choices[first + i] : first + i; }
};

__device__ inline const std::byte* find_blob(const ExpertTable& table, int expert) {
  if (table.all) return table.all + expert * table.stride;
  for (int i = 0; i < table.listed; ++i) {
    if (table.ids[i] == expert) return table.blobs[i];
  }
  return nullptr;
}

__device__ inline Tile grouped_tile(const ExpertSelection& selection, int index) {
  const Grouping::Tile tile = selection.grouping.tiles[index];
  const std::byte* blob = find_blob(selection.table, tile.expert);
  return {blob, selection.grouping.choices, tile.first, blob ? tile.rows : 0};
}

// What one warp of a block works on.
struct Work {
  const Product& product;
  int index = 0;  // Of the matrix.
  int panel_index;
  const std::byte* panel;
  Tile tile;

  // Awaits the inputs if the weights are experts', which cannot be found before.
  __device__ explicit Work(const Product& product) : product(product) {
    while (blockIdx.x >= product.end_blocks[index]) ++index;
    const int block = blockIdx.x - (index == 0 ? 0 : product.end_blocks[index - 1]);
    panel_index = (block * kBlockWarps + warp_index()) / product.panel_warps;
    const ExpertSelection& selection = product.selection;
    const int tile_index = product.first_tile + blockIdx.y;
    if (!selection.experts) {
      const int first = tile_index * product.tile_rows;
      tile = {nullptr, nullptr, first, min(product.tile_rows, product.out.count - first)};
    } else if (await_inputs(); product.grouped) {
      tile = grouped_tile(selection, tile_index);
    } else {
      const std::byte* blob = find_blob(selection.table, selection.experts[tile_index]);
      tile = {blob, nullptr, tile_index, blob ? 1 : 0};
    }
    // Warps past the last panel repeat it, so that they can take part in everything but the stores.
    panel = (selection.experts ? tile.blob + selection.offsets[index] : matrix().data) +
            min(panel_index, matrix().panels - 1) * matrix().panel_bytes;
  }

  __device__ const Matrix& matrix() const { return product.matrices[index]; }
  __device__ int in_row(int i) const { return tile.out_row(i) / product.selection.choices_per_input; }

  __device__ void store(int token, int row_in_panel, float value) const {
    if (token >= tile.rows || panel_index >= matrix().panels) return;
    float& target =
        row_of(product.out, tile.out_row(token))[product.starts[index] + panel_index * kPanelRows + row_in_panel];
    target = product.write == Write::kAdd ? target + value : value;
  }

  // Sums in the layout of fragments.cuh.
  __device__ void store_fragment(int first_token, const float (&sums)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      store(first_token + lane_index() % 4 * 2 + i % 2, lane_index() / 4 * 2 + i / 2, sums[i]);
  }
};

// Adds up the sums of the warps that share a panel. True in the warp that then holds the total.
__device__ inline bool add_across_warps(int panel_warps, float (&sums)[4]) {
  __shared__ float4 partials[kBlockThreads];
  partials[threadIdx.x] = {sums[0], sums[1], sums[2], sums[3]};
  __syncthreads();
  if (warp_index() % panel_warps != 0) return false;
  for (int warp = 1; warp < panel_warps; ++warp) {
    const float4 other = partials[threadIdx.x + warp * kWarp];
    sums[0] += other.x, sums[1] += other.y, sums[2] += other.z, sums[3] += other.w;
  }
  return true;
}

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

// Float weights, on both paths. Lane 4g + t takes rows 2g and 2g + 1, and every fourth run of 8 columns.
__global__ void __launch_bounds__(kBlockThreads) float_kernel(const __grid_constant__ Product product) {
  const Work work(product);
  await_inputs();
  const Matrix& matrix = work.matrix();
  const FloatType type = matrix.format.type;
  const int line_columns = type == FloatType::kF32 ? 1 : 2;
  for (int first = 0; first < work.tile.rows; first += kNarrowTileRows) {
    float2 totals[kNarrowTileRows] = {};
    for (int column = 8 * (warp_index() % product.panel_warps * 4 + lane_index() % 4); column < matrix.columns;
         column += 32 * product.panel_warps) {
      const auto word = [&](int i) {
        const std::byte* line = work.panel + static_cast<size_t>((column + i) / line_columns) * kLineBytes;
        return column + i < matrix.columns ? __ldg(reinterpret_cast<const uint2*>(line) + lane_index() / 4) : uint2{};
      };
      float2 upper[4], lower[4];  // Pairs of columns, of the two rows.
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint2 even = word(2 * i);
        const uint2 odd = type == FloatType::kF32 ? word(2 * i + 1) : uint2{};
        upper[i] = decode_pair(type, {even.x, odd.x});
        lower[i] = decode_pair(type, {even.y, odd.y});
      }
#pragma unroll
      for (int token = 0; token < kNarrowTileRows; ++token) {
        if (first + token >= work.tile.rows) break;
        const Octet x = load_input(product.input, work.in_row(first + token), column);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          totals[token].x = fmaf(upper[i].y, x.values[2 * i + 1], fmaf(upper[i].x, x.values[2 * i], totals[token].x));
          totals[token].y = fmaf(lower[i].y, x.values[2 * i + 1], fmaf(lower[i].x, x.values[2 * i], totals[token].y));
        }
      }
    }
    float sums[4] = {};
#pragma unroll
    for (int token = 0; token < kNarrowTileRows; ++token) {
      const float2 total{lanes_sum<4>(totals[token].x), lanes_sum<4>(totals[token].y)};
      if (token / 2 == lane_index() % 4) sums[token % 2] = total.x, sums[2 + token % 2] = total.y;
    }
    if (add_across_warps(product.panel_warps, sums)) work.store_fragment(first, sums);
    __syncthreads();
  }
}

__global__ void round_chosen_kernel(const __grid_constant__ ExpertSelection selection, const Input input) {
  await_inputs();
  const Tile tile = grouped_tile(selection, blockIdx.x);
  for (int i = warp_index(); i < tile.rows; i += kBlockWarps) {
    const int row = tile.out_row(i);
    round_chunk(input, row, blockIdx.y * kChunkColumns, blocks_of(input.rows, row) + blockIdx.y * kChunkBlocks);
  }
}

using Kernel = void (*)(Product);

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
  return float_kernel;
}

int choose_panel_warps(Path path, const Matrix& matrix) {
  if (matrix.format.bits == 0) return kBlockWarps;
  int warps = 1;
  while (path == Path::kDecode && warps < kBlockWarps && warps * kChunkColumns < matrix.columns) warps *= 2;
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
    product.tile_rows = path == Path::kPrompt && first.format.bits != 0 ? kPromptTileRows
                        : selection.experts                             ? 1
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
