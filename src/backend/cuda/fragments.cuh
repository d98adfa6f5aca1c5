#pragma once

// A warp's product of one panel and 8 tokens on the integer tensor cores. Lane 4g + t holds the codes of rows
// 2g and 2g + 1 and the activations of token g, both for columns 8t to 8t + 7 of each 32, and it sums those
// rows for tokens 2t and 2t + 1. The panel layout gives each lane just these codes, with no shuffling.

#include "backend/cuda/rounding.cuh"

namespace sluice::cuda {

__device__ inline void multiply_32_columns(const uint32_t (&codes)[4], uint32_t first, uint32_t second,
                                           int (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(codes[0]), "r"(codes[1]), "r"(codes[2]), "r"(codes[3]), "r"(first), "r"(second));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])
        : "r"(codes[i]), "r"(i < 2 ? first : second));
  }
#endif
}

__device__ inline float2 decode_pair(FloatType type, uint2 bits) {
  if (type == FloatType::kBF16) return {__uint_as_float(bits.x << 16), __uint_as_float(bits.x & 0xFFFF0000)};
  if (type == FloatType::kF32) return {__uint_as_float(bits.x), __uint_as_float(bits.y)};
  return {__half2float(__ushort_as_half(bits.x & 0xFFFF)), __half2float(__ushort_as_half(bits.x >> 16))};
}

// A lane's share of kStep columns, which have one weight scale and one activation scale.
template <int kBits, int kStep>
struct Step {
  static constexpr int kHalves = kStep / 32;

  struct Unpacked {
    uint32_t codes[kHalves][4];
    float2 scale;
    float2 bias;

    // `own` is token g's block, `first` and `second` those of tokens 2t and 2t + 1.
    __device__ void accumulate(const WideBlock& own, const WideBlock& first, const WideBlock& second, int half,
                               float (&sums)[4]) const {
      uint4 octets[kHalves];
      int dots[4] = {};
#pragma unroll
      for (int h = 0; h < kHalves; ++h) {
        octets[h] = *reinterpret_cast<const uint4*>(own.octets[4 * (half + h) + lane_index() % 4]);
        multiply_32_columns(codes[h], octets[h].x, octets[h].y, dots);
      }
#pragma unroll
      for (int& dot : dots) dot *= 256;
#pragma unroll
      for (int h = 0; h < kHalves; ++h) multiply_32_columns(codes[h], octets[h].z, octets[h].w, dots);
#pragma unroll
      for (int token = 0; token < 2; ++token) {
        const WideBlock& block = token == 0 ? first : second;
        const float2 input =
            kStep == 64 ? *reinterpret_cast<const float2*>(&block.scale) : float2{block.scale, block.half_sums[half]};
        sums[token] = fmaf(static_cast<float>(dots[token]), scale.x * input.x, fmaf(bias.x, input.y, sums[token]));
        sums[2 + token] =
            fmaf(static_cast<float>(dots[2 + token]), scale.y * input.x, fmaf(bias.y, input.y, sums[2 + token]));
      }
    }
  };

  uint2 words[kHalves][kBits / 4];
  uint2 scales;
  uint2 biases;

  __device__ void load(const Matrix& matrix, const std::byte* panel, int column) {
    const int g = lane_index() / 4;
    const int group_shift = __ffs(matrix.format.group) - 1;
    const std::byte* group = panel + (column >> group_shift) * matrix.group_bytes;
    const std::byte* lines =
        group + 2 * matrix.scale_bytes + (column & (matrix.format.group - 1)) / 32 * kBits * kLineBytes;
#pragma unroll
    for (int i = 0; i < kHalves * kBits / 4; ++i) {
      const int half = i / (kBits / 4);
      const int line = half * kBits + lane_index() % 4 * (kBits / 4) + i % (kBits / 4);
      words[half][i % (kBits / 4)] = __ldg(reinterpret_cast<const uint2*>(lines + line * kLineBytes) + g);
    }
    if (matrix.format.type == FloatType::kF32) {
      scales = __ldg(reinterpret_cast<const uint2*>(group) + g);
      biases = __ldg(reinterpret_cast<const uint2*>(group + matrix.scale_bytes) + g);
    } else {
      scales = {__ldg(reinterpret_cast<const uint32_t*>(group) + g), 0};
      biases = {__ldg(reinterpret_cast<const uint32_t*>(group + matrix.scale_bytes) + g), 0};
    }
  }

  __device__ Unpacked unpack(FloatType type) const {
    constexpr uint32_t kMask = kBits == 4 ? 0x0F0F0F0F : 0xFFFFFFFF;
    constexpr int kShift = kBits == 4 ? 4 : 0;
    Unpacked result;
#pragma unroll
    for (int h = 0; h < kHalves; ++h) {
      const uint2 first = words[h][0];
      const uint2 last = words[h][kBits / 4 - 1];
      result.codes[h][0] = first.x & kMask;
      result.codes[h][1] = first.y & kMask;
      result.codes[h][2] = last.x >> kShift & kMask;
      result.codes[h][3] = last.y >> kShift & kMask;
    }
    result.scale = decode_pair(type, scales);
    result.bias = decode_pair(type, biases);
    return result;
  }
};

// All of a chunk's loads are issued before any is used.
template <int kBits, int kStep>
struct Chunk {
  static constexpr int kSteps = kChunkColumns / kStep;

  Step<kBits, kStep> steps[kSteps];

  __device__ void load(const Matrix& matrix, const std::byte* panel, int column) {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      if (column + i * kStep < matrix.columns) steps[i].load(matrix, panel, column + i * kStep);
    }
  }

  // Calls use(weights, block, half) for each step within the matrix.
  template <class Use>
  __device__ void for_each_step(const Matrix& matrix, int column, Use use) const {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      if (column + i * kStep < matrix.columns)
        use(steps[i].unpack(matrix.format.type), i * kStep / kBlockColumns, i * kStep / 32 % 2);
    }
  }
};

}  // namespace sluice::cuda
