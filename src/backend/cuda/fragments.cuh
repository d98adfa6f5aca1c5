#pragma once

// A warp's product of one panel and a few tokens on the integer tensor cores. Lane 4g + t holds the codes of rows
// 2g and 2g + 1 and the activations of the right side's column g, both for columns 8t to 8t + 7 of each 32. It gets
// those rows' sums for the right side's columns 2t and 2t + 1. The panel layout gives each lane just these codes, with
// no shuffling.

#include <type_traits>

#include "backend/cuda/rounding.cuh"
#include "formats/layout/superblocks.h"

namespace sluice::cuda {

__device__ inline float2 decode_pair(FloatType type, uint2 bits) {
  if (type == FloatType::kF16)
    return {__half2float(__ushort_as_half(bits.x & 0xFFFF)), __half2float(__ushort_as_half(bits.x >> 16))};
  // The second word of a BF16 pair is zero.
  const bool is_wide = type == FloatType::kF32;
  return {__uint_as_float(__byte_perm(bits.x, bits.y, is_wide ? 0x3210 : 0x1044)),
          __uint_as_float(__byte_perm(bits.x, bits.y, is_wide ? 0x7654 : 0x3244))};
}

// The bits of the lane's two rows' scales, or biases.
__device__ inline uint2 load_pair(FloatType type, const std::byte* floats) {
  const bool is_wide = type == FloatType::kF32;
  const auto* words = reinterpret_cast<const uint32_t*>(floats) + (lane_index() / 4 << is_wide);
  return {__ldcg(words), is_wide ? __ldcg(words + 1) : 0};
}

// Four table values, with table_offset(), for the four codes in the bytes of `codes`.
__device__ inline uint32_t look_up(const uint4& table, uint32_t codes) {
  const uint32_t selector = __byte_perm((codes | codes >> 4) & 0x00770077, 0, 0x4420);
  const uint32_t upper = (codes >> 3 & 0x01010101) * 0xFF;
  return (__byte_perm(table.x, table.y, selector) & ~upper) | (__byte_perm(table.z, table.w, selector) & upper);
}

consteval uint32_t table_word(Scheme scheme, int word) {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i)
    bytes |= static_cast<uint32_t>(code_values(scheme)[4 * word + i] + table_offset(scheme)) << 8 * i;
  return bytes;
}

template <Scheme kScheme, int kWord>
constexpr uint32_t kTableWord = table_word(kScheme, kWord);

template <Scheme kScheme>
__device__ inline uint4 table_of() {
  return {kTableWord<kScheme, 0>, kTableWord<kScheme, 1>, kTableWord<kScheme, 2>, kTableWord<kScheme, 3>};
}

// The kernels' view of a format. kRun columns share a weight scale and an activation scale.
template <int kCodeBits, int kRun, bool kTable = false>
struct Codec {
  static constexpr int kBits = kCodeBits;
  static constexpr int kRunColumns = kRun;
  static constexpr bool kHasTable = kTable;
  static constexpr int kStep = kRun < kUnitColumns ? kUnitColumns : kRun;
  static constexpr int kUnits = kStep / kUnitColumns;
  static constexpr int kRuns = kStep / kRun;
  static constexpr bool kIsWhole = false;          // A row is whole chunks.
  static constexpr bool kIsFixed = false;          // The format is common enough for more kernels.
  static constexpr bool kPairsUnits = false;       // Runs of 32 with F16 scales, which a UnitPair can take.
  static constexpr bool kHasBias = false;          // Known to the compiler.
  static constexpr bool kAddsBiasesApart = false;  // In a prompt, through UnitBiases.

  __device__ static const Matrix& layout(const Matrix& matrix) { return matrix; }
};

// One format with 16-bit scales, in whole chunks. With its layout known, a kernel has under half the instructions.
template <FloatType kType, int kCodeBits, int kGroup, Scheme kScheme>
struct FixedCodec : Codec<kCodeBits, kGroup> {
  static constexpr bool kIsWhole = true, kIsFixed = true;
  static constexpr bool kPairsUnits = kGroup == kUnitColumns && kType == FloatType::kF16;
  static constexpr bool kHasBias = kScheme == Scheme::kAffine;
  static constexpr int kCentre = 1 << (kCodeBits - 1);

  static bool suits(const Matrix& matrix) {
    return matrix.format == Format{kType, kCodeBits, kGroup, kScheme} && matrix.columns % kChunkColumns == 0;
  }

  __device__ static Matrix layout(Matrix matrix) {
    matrix.format = {kType, kCodeBits, kGroup, kScheme};
    matrix.scale_bytes = kPanelRows * sizeof(uint16_t);
    matrix.block_shift = kGroup == 64 ? 6 : 5;
    matrix.header_bytes = matrix.scale_bytes * (kScheme == Scheme::kAffine ? 2 : 1);
    matrix.block_bytes = matrix.header_bytes + kPanelRows * kGroup * kCodeBits / 8;
    return matrix;
  }
};

constexpr uint32_t kOnes = 0x01010101;

// A run of 16 is half the lanes' columns.
template <class Codec>
__device__ inline bool lane_is_in(int run) {
  return Codec::kRuns == 1 || lane_index() % 4 / 2 == run;
}

// Blocks hold no sums of 16, so those come as `digit_sum`, from a product with a row of ones.
template <class Codec>
__device__ inline float2 scale_and_sum(const WideBlock& block, int half, int digit_sum) {
  if constexpr (Codec::kRunColumns == 64) return *reinterpret_cast<const float2*>(&block.scale);
  return {block.scale, Codec::kRunColumns == 32 ? block.half_sums[half] : block.scale * static_cast<float>(digit_sum)};
}

// A lane's share of one step of 8 tokens, whose high and low digits take a product each.
template <class Codec>
struct EightTokens {
  static constexpr int kLaneTokens = 2;

  uint4 octets[Codec::kRuns][Codec::kUnits];
  float2 scales_and_sums[Codec::kRuns][kLaneTokens];

  // `own` is token g's block, `first` and `second` those of tokens 2t and 2t + 1.
  __device__ EightTokens(const WideBlock& own, const WideBlock& first, const WideBlock& second, int half) {
#pragma unroll
    for (int run = 0; run < Codec::kRuns; ++run) {
#pragma unroll
      for (int unit = 0; unit < Codec::kUnits; ++unit) {
        octets[run][unit] = *reinterpret_cast<const uint4*>(own.octets[4 * (half + unit) + lane_index() % 4]);
        if (!lane_is_in<Codec>(run)) octets[run][unit] = {};
      }
      int sums[4] = {};
      if constexpr (Codec::kRuns == 2) multiply({{kOnes, kOnes, kOnes, kOnes}}, run, sums);
      scales_and_sums[run][0] = scale_and_sum<Codec>(first, half, sums[0]);
      scales_and_sums[run][1] = scale_and_sum<Codec>(second, half, sums[1]);
    }
  }

  __device__ void multiply(const uint32_t (&codes)[Codec::kUnits][4], int run, int (&dots)[4]) const {
    int high[4] = {}, low[4] = {};
#pragma unroll
    for (int unit = 0; unit < Codec::kUnits; ++unit) {
      multiply_32_columns(codes[unit], octets[run][unit].x, octets[run][unit].y, high);
      multiply_32_columns(codes[unit], octets[run][unit].z, octets[run][unit].w, low);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) dots[i] = 256 * high[i] + low[i];
  }
};

// The same of 4 tokens, whose digits lie side by side in one product. That halves a decode step's products.
template <class Codec>
struct FourTokens {
  static constexpr int kLaneTokens = 1;

  uint2 digits[Codec::kRuns][Codec::kUnits];
  float2 scales_and_sums[Codec::kRuns][kLaneTokens];

  // `own` is token g / 2's block, and `summed` token t's.
  __device__ FourTokens(const WideBlock& own, const WideBlock& summed, int half) {
#pragma unroll
    for (int run = 0; run < Codec::kRuns; ++run) {
#pragma unroll
      for (int unit = 0; unit < Codec::kUnits; ++unit) {
        digits[run][unit] =
            reinterpret_cast<const uint2*>(own.octets[4 * (half + unit)])[lane_index() % 4 * 2 + lane_index() / 4 % 2];
        if (!lane_is_in<Codec>(run)) digits[run][unit] = {};
      }
      int sums[4] = {};
      if constexpr (Codec::kRuns == 2) multiply({{kOnes, kOnes, kOnes, kOnes}}, run, sums);
      scales_and_sums[run][0] = scale_and_sum<Codec>(summed, half, sums[0]);
    }
  }

  __device__ void multiply(const uint32_t (&codes)[Codec::kUnits][4], int run, int (&dots)[4]) const {
    int both[4] = {};
#pragma unroll
    for (int unit = 0; unit < Codec::kUnits; ++unit)
      multiply_32_columns(codes[unit], digits[run][unit].x, digits[run][unit].y, both);
    dots[0] = 256 * both[0] + both[1];
    dots[2] = 256 * both[2] + both[3];
  }
};

// A lane's share of one step's weights: weight = scale * code + bias, for its two rows.
template <class Codec>
struct Unpacked {
  uint32_t codes[Codec::kUnits][4];
  float2 scales[Codec::kRuns];
  float2 biases[Codec::kRuns];

  // `sums` are the upper row's for two tokens and then the lower row's. The inputs' first token is `first` of the two.
  template <class Inputs>
  __device__ void accumulate(const Inputs& inputs, float (&sums)[4], int first = 0) const {
#pragma unroll
    for (int run = 0; run < Codec::kRuns; ++run) {
      int dots[4];
      inputs.multiply(codes, run, dots);
#pragma unroll
      for (int token = 0; token < Inputs::kLaneTokens; ++token) {
        const float2 input = inputs.scales_and_sums[run][token];
        float &upper = sums[first + token], &lower = sums[2 + first + token];
        upper = fmaf(static_cast<float>(dots[token]), scales[run].x * input.x, fmaf(biases[run].x, input.y, upper));
        lower = fmaf(static_cast<float>(dots[2 + token]), scales[run].y * input.x, fmaf(biases[run].y, input.y, lower));
      }
    }
  }
};

// The same as it lies in memory. Loads pass by L1: an expert's may come before the wait that brings it up to date.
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

  // The lane's line within a plane of so many bits.
  __device__ static int line_of(int bits) { return lane_index() % 4 * 2 * bits / 8; }
  __device__ static int lane_offset() { return line_of(kLow) * kLineBytes + lane_index() / 4 * sizeof(uint2); }

  // `lines` includes lane_offset().
  __device__ void load_codes(const std::byte* lines) {
    const auto word = [&](int unit, int line) {
      return __ldcg(reinterpret_cast<const uint2*>(lines + (line + unit * kBits) * kLineBytes));
    };
#pragma unroll
    for (int unit = 0; unit < Codec::kUnits; ++unit) {
      low[unit] = word(unit, 0);
      if constexpr (kBits == 8) more[unit] = word(unit, 1);
      if constexpr (kHigh > 0) more[unit] = word(unit, kLow + line_of(kHigh) - line_of(kLow));
    }
  }

  // `header` is that of the step's block, in which it starts at column `within`.
  __device__ void load_scales(const Matrix& matrix, const std::byte* header, int within) {
    const int g = lane_index() / 4;
    const auto pair = [&](const std::byte* floats) { return load_pair(matrix.format.type, floats); };
    scales = pair(header);
    if (has_biases(matrix) || (Codec::kRuns == 2 && !kSubscaled)) after_scales = pair(header + matrix.scale_bytes);
    if constexpr (kSubscaled) {
      const auto* bytes =
          reinterpret_cast<const uint16_t*>(header + matrix.header_bytes - kSubscaledColumns + within) + g;
      subscales = __ldcg(bytes) | static_cast<uint32_t>(__ldcg(bytes + kPanelRows / 2)) << 16;
    }
  }

  __device__ static uint32_t unpack_quad(const Matrix& matrix, uint32_t low_word, uint32_t more_word, int second) {
    if constexpr (kBits == 8) return second ? more_word : low_word;
    const int quad = lane_index() % 4 * 2 + second;
    uint32_t codes = low_word >> (kLow == 4 ? 4 * second : quad * kLow % 8) & 0x01010101U * ((1U << kLow) - 1);
    if constexpr (kHigh > 0) codes |= (more_word >> quad * kHigh % 8 & 0x01010101U * ((1U << kHigh) - 1)) << kLow;
    if constexpr (!Codec::kHasTable) return codes;
    return look_up(matrix.format.scheme == Scheme::kE2m1 ? table_of<Scheme::kE2m1>() : table_of<Scheme::kNonlinear>(),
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

template <int kStep, int kColumns>
struct StretchSteps {
  static constexpr int kSteps = kColumns / kStep;

  __device__ static int block_of(int step) { return step * kStep / kBlockColumns; }
  __device__ static int half_of(int step) { return step * kStep / kUnitColumns % 2; }
};

// A lane's share of kColumns of a panel. All loads are issued before any is used. Steps past the matrix get scales
// of zero, so nothing has to branch around them.
template <class Codec, int kColumns>
struct Stretch : StretchSteps<Codec::kStep, kColumns> {
  static constexpr int kStep = Codec::kStep;
  static constexpr int kSteps = kColumns / kStep;

  // A row's four lanes need the same scales, so to save registers each holds those of every fourth step.
  static constexpr bool kSharesScales = Codec::kIsFixed && kColumns == kChunkColumns;

  Step<Codec> steps[kSteps];

  // `column` is a multiple of kColumns or of the format's block, so its steps lie as far on as the panel's first do.
  // For a fixed codec it must be within the matrix.
  __device__ void load(const Matrix& matrix, const std::byte* panel, int column) {
    const auto within = [&](int at) { return at & ((1 << matrix.block_shift) - 1); };
    const auto to_header = [&](int at) {
      return static_cast<unsigned>((at >> matrix.block_shift) * matrix.block_bytes);
    };
    const auto to_lines = [&](int at) { return to_header(at) + within(at) * (Codec::kBits * kPanelRows / 8); };
    const std::byte* header = panel + to_header(column + (kSharesScales ? lane_index() % 4 * kStep : 0));
    const std::byte* lines = kept(panel + (to_lines(column) + matrix.header_bytes + Step<Codec>::lane_offset()));
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      steps[i] = {};
      if (!Codec::kIsFixed && column + i * kStep >= matrix.columns) continue;
      steps[i].load_codes(lines + to_lines(i * kStep));
      if (!kSharesScales || i % 4 == 0)
        steps[i].load_scales(matrix, header + to_header(i * kStep), within(column + i * kStep));
    }
  }

  // By the whole warp.
  __device__ Unpacked<Codec> unpack(const Matrix& matrix, int index) const {
    Step<Codec> step = steps[index];
    if constexpr (kSharesScales) {
      const Step<Codec>& holder = steps[index / 4 * 4];
      step.scales.x = __shfl_sync(kAllLanes, holder.scales.x, index % 4, 4);
      if (step.has_biases(matrix)) step.after_scales.x = __shfl_sync(kAllLanes, holder.after_scales.x, index % 4, 4);
    }
    return step.unpack(matrix);
  }
};

}  // namespace sluice::cuda
