#pragma once

#include "backend/cuda/device.cuh"

namespace sluice::cuda {

// A warp takes this many columns at a time, 8 in each lane.
constexpr int kChunkColumns = 256;
constexpr int kChunkBlocks = kChunkColumns / kBlockColumns;
constexpr int kBlockQuads = sizeof(WideBlock) / sizeof(uint4);

// A lane's successive columns.
template <int kCount>
struct Floats {
  float values[kCount];
};

using Quad = Floats<4>;
using Octet = Floats<8>;

template <int kCount>
__device__ inline Floats<kCount> load_floats(const float* source) {
  Floats<kCount> floats;
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(source + i);
    floats.values[i] = four.x, floats.values[i + 1] = four.y, floats.values[i + 2] = four.z,
    floats.values[i + 3] = four.w;
  }
  return floats;
}

template <int kCount>
__device__ inline void store_floats(const Floats<kCount>& floats, float* target) {
  const float* values = floats.values;
#pragma unroll
  for (int i = 0; i < kCount; i += 4)
    *reinterpret_cast<float4*>(target + i) = {values[i], values[i + 1], values[i + 2], values[i + 3]};
}

__device__ inline Octet zero_past(Octet octet, int columns) {
#pragma unroll
  for (int i = 1; i < 8; ++i) octet.values[i] = i < columns ? octet.values[i] : 0;
  return octet;
}

// Columns past the row's width are zero.
__device__ inline Octet load_input(const Input& input, int row, int column) {
  if (column >= input.rows.width) return {};
  const float* source = row_of(input.rows, row) + column;
  Octet octet = load_floats<8>(source);
  if (input.up_start != 0) {
    const Octet up =
        input.up_start == Input::kNoUp ? Octet{{1, 1, 1, 1, 1, 1, 1, 1}} : load_floats<8>(source + input.up_start);
#pragma unroll
    for (int i = 0; i < 8; ++i) octet.values[i] = silu(octet.values[i]) * up.values[i];
  }
  return zero_past(octet, input.rows.width - column);
}

// The whole warp calls this, and successive lanes make one block. They write it if it `is_wanted`.
template <int kCount>
__device__ inline void round_block(const Floats<kCount>& floats, bool is_wanted, WideBlock* block) {
  constexpr int kLanes = kBlockColumns / kCount;
  constexpr float kLargestCode = 127 * 256;
  // Adding this leaves the nearest integer, plus 128, in a float's low bits. The second byte is then the high
  // byte that goes with a signed low one.
  constexpr float kRounder = 0x1.8p23F + 128;
  float largest = 0;
#pragma unroll
  for (const float value : floats.values) largest = fmaxf(largest, fabsf(value));
  largest = lanes_max<kLanes>(largest);
  const float inverse = largest > 1e-30F ? __fdividef(kLargestCode, largest) : 0;

  uint32_t pairs[kCount / 2];
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const float first = fmaf(floats.values[2 * i], inverse, kRounder);
    const float second = fmaf(floats.values[2 * i + 1], inverse, kRounder);
    sum += (first - kRounder) + (second - kRounder);
    pairs[i] = __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x5140);
  }
  const float half_sum = lanes_sum<kLanes / 2>(sum);
  const float other_half_sum = __shfl_xor_sync(kAllLanes, half_sum, kLanes / 2);
  if (!is_wanted) return;

  const auto high = [&](int quad) { return __byte_perm(pairs[2 * quad], pairs[2 * quad + 1], 0x7632); };
  const auto low = [&](int quad) { return __byte_perm(pairs[2 * quad], pairs[2 * quad + 1], 0x5410) ^ 0x80808080; };
  const int lane = lane_index() % kLanes;
  if constexpr (kCount == 8) {
    *reinterpret_cast<uint4*>(block->octets[lane]) = {high(0), high(1), low(0), low(1)};
  } else {
    block->octets[lane / 2][lane % 2] = high(0), block->octets[lane / 2][2 + lane % 2] = low(0);
  }
  if (lane != 0) return;
  const float scale = largest * (1 / kLargestCode);
  *reinterpret_cast<float4*>(&block->scale) = {scale, (half_sum + other_half_sum) * scale, half_sum * scale,
                                               other_half_sum * scale};
}

// Only blocks that hold any of the first `columns` are written.
__device__ inline void round_chunk(const Octet& octet, int columns, WideBlock* blocks) {
  round_block(octet, lane_index() / 8 * kBlockColumns < columns, blocks + lane_index() / 8);
}

// Into the rows' own rounded copy.
__device__ inline void round_chunk(const Input& input, int row, int column) {
  round_chunk(load_input(input, row, column + 8 * lane_index()), input.rows.width - column,
              blocks_of(input.rows, row) + column / kBlockColumns);
}

// By all threads of a block that has just written these columns. `first` is the start of a block.
__device__ inline void round_own_columns(Rows rows, int row, int first, int end) {
  if (!rows.rounded) return;
  __syncthreads();
  rows.width = min(rows.width, end);
  for (int column = first + warp_index() * kChunkColumns; column < rows.width; column += 8 * blockDim.x)
    round_chunk({rows}, row, column);
}

}  // namespace sluice::cuda
