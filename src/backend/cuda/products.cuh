#pragma once

// What the kernels of matrix products share.

#include "backend/cuda/fragments.cuh"

namespace sluice::cuda {

constexpr int kNarrowTileRows = 8;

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

using Kernel = void (*)(Product);

Kernel choose_float_kernel(Path path);

}  // namespace sluice::cuda
