#pragma once

// A warp's product of one panel and 8 tokens on the integer tensor cores. Lane 4g + t holds the codes of rows
// 2g and 2g + 1 and the activations of token g, both for columns 8t to 8t + 7 of each 32, and it sums those
// rows for tokens 2t and 2t + 1. The panel layout gives each lane just these codes, with no shuffling.

#include "backend/cuda/rounding.cuh"

namespace sluice::cuda {

__device__ inline float2 decode_pair(FloatType type, uint2 bits) {
  if (type == FloatType::kBF16) return {__uint_as_float(bits.x << 16), __uint_as_float(bits.x & 0xFFFF0000)};
  if (type == FloatType::kF32) return {__uint_as_float(bits.x), __uint_as_float(bits.y)};
  return {__half2float(__ushort_as_half(bits.x & 0xFFFF)), __half2float(__ushort_as_half(bits.x >> 16))};
}

// Four table values, plus 128 to make them unsigned, for the four codes in the bytes of `codes`.
__device__ inline uint32_t look_up(const uint4& table, uint32_t codes) {
  const uint32_t selector = __byte_perm((codes | codes >> 4) & 0x00770077, 0, 0x4420);
  const uint32_t upper = (codes >> 3 & 0x01010101) * 0xFF;
  return (__byte_perm(table.x, table.y, selector) & ~upper) | (__byte_perm(table.z, table.w, selector) & upper);
}

consteval uint32_t table_word(const int8_t (&values)[16], int word) {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i) bytes |= static_cast<uint32_t>(values[4 * word + i] + 128) << 8 * i;
  return bytes;
}

template <int kWord>
constexpr uint32_t kE2m1Word = table_word(kE2m1Values, kWord);
template <int kWord>
constexpr uint32_t kNonlinearWord = table_word(kNonlinearValues, kWord);

// The kernels' view of a format. kRun columns share a weight scale and an activation scale.
template <int kCodeBits, int kRun, bool kTable = false>
struct Codec {
  static constexpr int kBits = kCodeBits;
  static constexpr int kRunColumns = kRun;
  static constexpr bool kHasTable = kTable;
  static constexpr int kStep = kRun < kUnitColumns ? kUnitColumns : kRun;
  static constexpr int kUnits = kStep / kUnitColumns;
  static constexpr int kRuns = kStep / kRun;
};

// A lane's share of one step's weights: weight = scale * code + bias, for its two rows.
template <class Codec>
struct Unpacked {
  uint32_t codes[Codec::kUnits][4];
  float2 scales[Codec::kRuns];
  float2 biases[Codec::kRuns];

  // `own` is token g's block, `first` and `second` those of tokens 2t and 2t + 1.
  __device__ void accumulate(const WideBlock& own, const WideBlock& first, const WideBlock& second, int half,
                             float (&sums)[4]) const {
#pragma unroll
    for (int run = 0; run < Codec::kRuns; ++run) {
      uint4 octets[Codec::kUnits];
#pragma unroll
      for (int unit = 0; unit < Codec::kUnits; ++unit) {
        octets[unit] = *reinterpret_cast<const uint4*>(own.octets[4 * (half + unit) + lane_index() % 4]);
        // A run of 16 is half the lanes' columns.
        if (Codec::kRuns == 2 && lane_index() % 4 / 2 != run) octets[unit] = {};
      }
      int dots[4] = {};
      multiply_wide(codes, octets, dots);
      // Blocks hold no sums of 16, but a row of ones yields them.
      int run_sums[4] = {};
      if constexpr (Codec::kRuns == 2)
        multiply_wide({{0x01010101, 0x01010101, 0x01010101, 0x01010101}}, octets, run_sums);
#pragma unroll
      for (int token = 0; token < 2; ++token) {
        const WideBlock& block = token == 0 ? first : second;
        const float2 input = Codec::kRunColumns == 64 ? *reinterpret_cast<const float2*>(&block.scale)
                             : Codec::kRunColumns == 32
                                 ? float2{block.scale, block.half_sums[half]}
                                 : float2{block.scale, block.scale * static_cast<float>(run_sums[token])};
        sums[token] =
            fmaf(static_cast<float>(dots[token]), scales[run].x * input.x, fmaf(biases[run].x, input.y, sums[token]));
        sums[2 + token] = fmaf(static_cast<float>(dots[2 + token]), scales[run].y * input.x,
                               fmaf(biases[run].y, input.y, sums[2 + token]));
      }
    }
  }

  __device__ static void multiply_wide(const uint32_t (&weights)[Codec::kUnits][4],
                                       const uint4 (&octets)[Codec::kUnits], int (&dots)[4]) {
#pragma unroll
    for (int unit = 0; unit < Codec::kUnits; ++unit)
      multiply_32_columns(weights[unit], octets[unit].x, octets[unit].y, dots);
#pragma unroll
    for (int& dot : dots) dot *= 256;
#pragma unroll
    for (int unit = 0; unit < Codec::kUnits; ++unit)
      multiply_32_columns(weights[unit], octets[unit].z, octets[unit].w, dots);
  }
};

// The same as it lies in memory.
template <class Codec>
struct Step {
  static constexpr int kBits = Codec::kBits;
  static constexpr int kLow = kLowPlaneBits<kBits>;
  static constexpr int kHigh = kBits - kLow;
  static constexpr bool kSubscaled = Codec::kRuns == 2 && !Codec::kHasTable;

  uint2 low[Codec::kUnits];
  uint2 more[Codec::kUnits];  // The high plane, or the next four columns of 8 bits.
  uint2 scales;
  uint2 after_scales;  // The biases, or the second run's scales.
  uint32_t subscales;  // [run][row]

  __device__ static bool has_biases(const Matrix& matrix) {
    return kSubscaled ? kBits == 2 : !Codec::kHasTable && matrix.format.scheme == Scheme::kAffine;
  }

  __device__ void load(const Matrix& matrix, const std::byte* panel, int column) {
    const int g = lane_index() / 4;
    const int quad = lane_index() % 4 * 2;
    const std::byte* header = panel + (column >> matrix.block_shift) * matrix.block_bytes;
    const int within = column & ((1 << matrix.block_shift) - 1);
    const auto word = [&](int unit, int line) {
      return __ldg(reinterpret_cast<const uint2*>(header + matrix.header_bytes +
                                                  ((within / kUnitColumns + unit) * kBits + line) * kLineBytes) +
                   g);
    };
#pragma unroll
    for (int unit = 0; unit < Codec::kUnits; ++unit) {
      low[unit] = word(unit, quad * kLow / 8);
      if constexpr (kBits == 8 || kHigh > 0) more[unit] = word(unit, kBits == 8 ? quad + 1 : kLow + quad * kHigh / 8);
    }
    const auto pair = [&](const std::byte* floats) {
      if (matrix.format.type == FloatType::kF32) return __ldg(reinterpret_cast<const uint2*>(floats) + g);
      return uint2{__ldg(reinterpret_cast<const uint32_t*>(floats) + g), 0};
    };
    scales = pair(header);
    after_scales =
        has_biases(matrix) || (Codec::kRuns == 2 && !kSubscaled) ? pair(header + matrix.scale_bytes) : uint2{};
    if constexpr (kSubscaled) {
      const auto* bytes =
          reinterpret_cast<const uint16_t*>(header + matrix.header_bytes - kSubscaledColumns + within) + g;
      subscales = __ldg(bytes) | static_cast<uint32_t>(__ldg(bytes + kPanelRows / 2)) << 16;
    }
  }

  __device__ static uint32_t unpack_quad(const Matrix& matrix, uint32_t low_word, uint32_t more_word, int second) {
    if constexpr (kBits == 8) return second ? more_word : low_word;
    const int quad = lane_index() % 4 * 2 + second;
    uint32_t codes = low_word >> (kLow == 4 ? 4 * second : quad * kLow % 8) & 0x01010101U * ((1U << kLow) - 1);
    if constexpr (kHigh > 0) codes |= (more_word >> quad * kHigh % 8 & 0x01010101U * ((1U << kHigh) - 1)) << kLow;
    if constexpr (!Codec::kHasTable) return codes;
    return look_up(matrix.format.scheme == Scheme::kE2m1
                       ? uint4{kE2m1Word<0>, kE2m1Word<1>, kE2m1Word<2>, kE2m1Word<3>}
                       : uint4{kNonlinearWord<0>, kNonlinearWord<1>, kNonlinearWord<2>, kNonlinearWord<3>},
                   codes);
  }

  __device__ Unpacked<Codec> unpack(const Matrix& matrix) const {
    constexpr float kCentre = Codec::kHasTable ? 128 : 1 << (kBits - 1);
    Unpacked<Codec> result;
#pragma unroll
    for (int i = 0; i < 4 * Codec::kUnits; ++i) {
      const uint2 others = kBits == 8 || kHigh > 0 ? more[i / 4] : uint2{};
      result.codes[i / 4][i % 4] =
          unpack_quad(matrix, i % 2 ? low[i / 4].y : low[i / 4].x, i % 2 ? others.y : others.x, i % 4 / 2);
    }
    const float2 first = decode_pair(matrix.format.type, scales);
    const float2 second = decode_pair(matrix.format.type, after_scales);
#pragma unroll
    for (int run = 0; run < Codec::kRuns; ++run) {
      float2 scale = run == 0 || kSubscaled ? first : second;
      float2 bias = second;
      if constexpr (kSubscaled) {
        const int upper = static_cast<int8_t>(subscales >> 16 * run);
        const int lower = static_cast<int8_t>(subscales >> (16 * run + 8));
        constexpr int kScaleMask = kBits == 2 ? 15 : -1;
        scale = {scale.x * static_cast<float>(upper & kScaleMask), scale.y * static_cast<float>(lower & kScaleMask)};
        bias = {bias.x * -static_cast<float>(upper >> 4 & 15), bias.y * -static_cast<float>(lower >> 4 & 15)};
      }
      result.scales[run] = scale;
      result.biases[run] = has_biases(matrix) ? bias : float2{-kCentre * scale.x, -kCentre * scale.y};
    }
    return result;
  }
};

// All of a chunk's loads are issued before any is used.
template <class Codec>
struct Chunk {
  static constexpr int kStep = Codec::kStep;
  static constexpr int kSteps = kChunkColumns / kStep;

  Step<Codec> steps[kSteps];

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
        use(steps[i].unpack(matrix), i * kStep / kBlockColumns, i * kStep / kUnitColumns % 2);
    }
  }
};

}  // namespace sluice::cuda
