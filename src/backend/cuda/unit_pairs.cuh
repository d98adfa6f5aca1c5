#pragma once

// A prompt's product is bound by the arithmetic that scales its integer sums, and groups of 32 have twice as many sums
// as groups of 64. Taking two groups at once halves that work again:
//
// - With signed codes, a symmetric format has no bias to add.
// - A float with the bits of an integer below 2^24 is that integer times 2^-149, and a GPU multiplies such subnormal
//   floats at full speed. So sums start from a number that keeps them positive, and are never converted.
// - Both groups meet the same activation scale, which is applied once.

#include "backend/cuda/fragments.cuh"

namespace sluice::cuda {

// A lane's share of one block of 8 tokens.
struct PairTokens {
  uint4 octets[2];
  float4 floats[2];  // Of tokens 2t and 2t + 1: the scale, the sum and the halves' sums.

  __device__ PairTokens(const WideBlock& own, const WideBlock& first, const WideBlock& second, int /*half*/)
      : octets{*reinterpret_cast<const uint4*>(own.octets[lane_index() % 4]),
               *reinterpret_cast<const uint4*>(own.octets[4 + lane_index() % 4])},
        floats{*reinterpret_cast<const float4*>(&first.scale), *reinterpret_cast<const float4*>(&second.scale)} {}
};

template <class Codec>
class UnitPair {
 public:
  UnitPair() = default;

  __device__ UnitPair(const Unpacked<Codec>& first, const Unpacked<Codec>& second) {
    take(first, 0);
    take(second, 1);
#pragma unroll
    for (int row = 0; row < 2; ++row) starts_[row] = -kBothStarts * (scales_[0][row] + scales_[1][row]);
  }

  __device__ void accumulate(const PairTokens& tokens, float (&sums)[4]) const {
    float scaled[4] = {starts_[0], starts_[0], starts_[1], starts_[1]};
#pragma unroll
    for (int unit = 0; unit < 2; ++unit) {
      int high[4] = {kStart, kStart, kStart, kStart}, low[4] = {kStart, kStart, kStart, kStart};
      multiply_32_columns<true>(codes_[unit], tokens.octets[unit].x, tokens.octets[unit].y, high);
      multiply_32_columns<true>(codes_[unit], tokens.octets[unit].z, tokens.octets[unit].w, low);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float dot = fmaf(__uint_as_float(high[i]), 256, __uint_as_float(low[i]));
        scaled[i] = fmaf(dot, scales_[unit][i / 2], scaled[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float4 input = tokens.floats[i % 2];
      if constexpr (Codec::kHasBias && !Codec::kAddsBiasesApart)
        sums[i] = fmaf(biases_[1][i / 2], input.w, fmaf(biases_[0][i / 2], input.z, sums[i]));
      sums[i] = fmaf(scaled[i], input.x * kInputFactor, sums[i]);
    }
  }

 private:
  static constexpr int kStart = kUnitColumns * 128 * 128;
  static constexpr float kBothStarts = 257.0F * kStart * 0x1p-126F * 0x1p-23F;
  // These two undo the 2^-149 between them. An F16 scale leaves room for the first.
  static constexpr float kScaleFactor = 0x1p100F, kInputFactor = 0x1p49F;
  // Codes are moved to the top of their bytes, where one flipped bit centres them.
  static constexpr uint32_t kCodeFactor = 128 / Codec::kCentre;

  __device__ void take(const Unpacked<Codec>& weights, int unit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) codes_[unit][i] = weights.codes[0][i] * kCodeFactor ^ 0x80808080;
    const float2 scale = weights.scales[0], bias = weights.biases[0];
    scales_[unit][0] = scale.x * (kScaleFactor / kCodeFactor),
    scales_[unit][1] = scale.y * (kScaleFactor / kCodeFactor);
    biases_[unit][0] = fmaf(scale.x, Codec::kCentre, bias.x), biases_[unit][1] = fmaf(scale.y, Codec::kCentre, bias.y);
  }

  uint32_t codes_[2][4];
  float scales_[2][2], biases_[2][2];  // [unit][row]
  float starts_[2];                    // What cancels the sums' starts.
};

// The biases of four units times the sums of their activations, as one product on the tensor cores. Each factor is cut
// into two BF16 floats, which keep 16 bits of it, and lane 4g + t brings unit t.
class UnitBiases {
 public:
  UnitBiases() = default;

  __device__ UnitBiases(float2 scale, float2 bias, float centre) {
    const uint32_t upper = cut(fmaf(scale.x, centre, bias.x)), lower = cut(fmaf(scale.y, centre, bias.y));
    parts_[0] = __byte_perm(upper, 0, 0x1010), parts_[1] = __byte_perm(lower, 0, 0x1010);
    parts_[2] = __byte_perm(upper, 0, 0x3232), parts_[3] = __byte_perm(lower, 0, 0x3232);
  }

  // `blocks` are token g's two.
  __device__ static uint32_t load_sum(const WideBlock* blocks) {
    return cut(blocks[lane_index() % 4 / 2].half_sums[lane_index() % 2]);
  }

  __device__ void accumulate(uint32_t sum, float (&sums)[4]) const { multiply_16_bf16(parts_, sum, sum, sums); }

 private:
  __device__ static uint32_t cut(float value) {
    constexpr uint32_t kHalfStep = 0x8000;
    const uint32_t high = (__float_as_uint(value) + kHalfStep) & 0xFFFF0000;
    return __byte_perm(high, __float_as_uint(value - __uint_as_float(high)) + kHalfStep, 0x7632);
  }

  uint32_t parts_[4];
};

}  // namespace sluice::cuda
