// Products of quantised weights and up to 8 tokens. A block's work is cut into pieces, each a chunk of one panel,
// and goes on along the columns if those do not cover them.

#include <algorithm>

#include "backend/cuda/products.cuh"

namespace sluice::cuda {
namespace {

// The block's later columns, and its share of the next product's weights.
__device__ inline void prefetch_weights(const Work& work) {
  const Product& product = work.product;
  if (product.matrix.columns > kChunkColumns << product.split_shift)
    prefetch_bytes(work.panel(0), static_cast<int>(product.matrix.panel_bytes));
  if (const int share = static_cast<int>(product.selection.next_bytes); work.tile.blob)
    prefetch_bytes(work.tile.blob + product.selection.next_offset + blockIdx.x * share, share);
}

// Into [chunk][token], which spreads the tokens over the banks. Blocks past the width are zero.
template <bool kIsWhole>
__device__ inline void fetch_inputs(const Work& work, int first_column, WideBlock* blocks) {
  constexpr int kBlockQuads = sizeof(WideBlock) / sizeof(uint4);
  const Product& product = work.product;
  const Rows& rows = product.input.rows;
  const int chunks = 1 << product.split_shift;
#pragma unroll 1
  for (int i = warp_index(); i < work.tile.rows * chunks; i += kBlockWarps) {
    const int token = i >> product.split_shift, chunk = i & (chunks - 1);
    const int column = first_column + chunk * kChunkColumns;
    if (column >= rows.width) continue;
    WideBlock* target = blocks + (chunk * product.tile_rows + token) * kChunkBlocks;
    if (product.input.up_start != 0) {
      round_chunk(load_input(product.input, work.in_row(token), column + 8 * lane_index()), kChunkColumns, target);
      continue;
    }
    const auto* source = reinterpret_cast<const uint4*>(blocks_of(rows, work.in_row(token)) + column / kBlockColumns);
#pragma unroll
    for (int first = 0; first < kChunkBlocks * kBlockQuads; first += kWarp) {
      const int quad = first + lane_index();
      if (quad >= kChunkBlocks * kBlockQuads) continue;
      if (kIsWhole || column + quad / kBlockQuads * kBlockColumns < rows.width) {
        copy_to_shared<true>(reinterpret_cast<uint4*>(target) + quad, source + quad);
      } else {
        reinterpret_cast<uint4*>(target)[quad] = {};
      }
    }
  }
  await_copies();
}

template <class Codec, int kTokens, int kWarpPieces, int kResidentBlocks>
__global__ void __launch_bounds__(kBlockThreads, std::min(kResidentBlocks, kMostResidentThreads / kBlockThreads))
    decode_kernel(const __grid_constant__ Product product) {
  using Chunk = Stretch<Codec, kChunkColumns>;
  __shared__ PieceSums<kBlockWarps * kWarpPieces> pieces;
  auto* blocks = dynamic_shared_memory<WideBlock>();
  const Work work(product, Path::kDecode);
  if (work.tile.rows == 0) return await_earlier_kernels();
  const Matrix& matrix = Codec::layout(product.matrix);
  const auto piece = [&](int i) { return warp_index() + i * kBlockWarps; };
  const auto panel_of = [&](int i) { return piece(i) >> product.split_shift; };
  const auto chunk_of = [&](int i) { return piece(i) & ((1 << product.split_shift) - 1); };

  float sums[kWarpPieces][4] = {};
#pragma unroll 1
  for (int first = 0; first < matrix.columns; first += kChunkColumns << product.split_shift) {
    const auto column_of = [&](int i) { return first + chunk_of(i) * kChunkColumns; };
    Chunk chunks[kWarpPieces];
#pragma unroll
    for (int i = 0; i < kWarpPieces; ++i)
      chunks[i].load(matrix, work.panel(panel_of(i)), column_of(i) < matrix.columns ? column_of(i) : 0);
    if (first == 0) {
      prefetch_weights(work);
      await_earlier_kernels();
#pragma unroll
      for (int i = 0; i < kWarpPieces; ++i) {
        if (product.write == Write::kAdd && chunk_of(i) == 0) work.start_sums(panel_of(i), 0, sums[i]);
      }
    } else {
      __syncthreads();
    }
    fetch_inputs<Codec::kIsFixed>(work, first, blocks);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kWarpPieces; ++i) {
      if (column_of(i) >= matrix.columns) continue;
      const WideBlock* tokens = blocks + chunk_of(i) * product.tile_rows * kChunkBlocks;
#pragma unroll
      for (int step = 0; step < Chunk::kSteps; ++step) {
        const Unpacked<Codec> weights = chunks[i].unpack(matrix, step);
        const auto block = [&](int token) -> const WideBlock& {
          return tokens[min(token, work.tile.rows - 1) * kChunkBlocks + Chunk::block_of(step)];
        };
#pragma unroll
        for (int token = 0; token < kTokens; token += 4) {
          if (!Codec::kIsFixed && token > 0 && token >= work.tile.rows) break;
          weights.accumulate(
              FourTokens<Codec>(block(token + lane_index() / 8), block(token + lane_index() % 4), Chunk::half_of(step)),
              sums[i], token / 4);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kWarpPieces; ++i) pieces.put(piece(i), sums[i]);
  pieces.add_and_store(work);
}

}  // namespace

// With two pieces to a warp, a dense matrix is all in registers by the time that its inputs are ready. One token's
// experts are too small to fill a card that way.
ProductKernel choose_decode_kernel(const Matrix& matrix, int tokens, bool is_expert) {
  return with_codec(matrix, [&]<class Codec>(Codec) -> ProductKernel {
    if constexpr (Codec::kIsFixed) {
      constexpr int kPieces = Codec::kBits == 4 && Codec::kStep == 64 ? 2 : 1;
      if constexpr (kPieces == 2) {
        // Longer rows would be cut up, and so summed, in another way.
        if (is_expert && tokens == 1 && matrix.columns <= kBlockWarps * kChunkColumns)
          return {decode_kernel<Codec, 4, 1, 5>};
      }
      if (is_expert || tokens <= 4) return {decode_kernel<Codec, 4, kPieces, 3>, kPieces};
      return {decode_kernel<Codec, kNarrowTileRows, kPieces, 3>, kPieces};
    } else {
      return {decode_kernel<Codec, kNarrowTileRows, 1, 2>};
    }
  });
}

}  // namespace sluice::cuda
