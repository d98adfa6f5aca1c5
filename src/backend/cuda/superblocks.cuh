#pragma once

// A lane's share of a superblock. A row's four lanes need the same extras, so each loads those of every fourth unit.

#include "backend/cuda/fragments.cuh"
#include "formats/layout/codebooks.h"

namespace sluice::cuda {

template <class Superblock>
struct SuperblockCodec : Codec<Superblock::kBits, Superblock::kGroup, Superblock::kHasTable> {
  using Type = Superblock;
  static constexpr bool kIsWhole = true, kIsFixed = Type::kScheme == Scheme::kQ4K;
  static constexpr bool kPairsUnits = Type::kGroup == kUnitColumns && Type::kFloats > 0;
  static constexpr bool kHasBias = Type::kHasBias;
  static constexpr bool kAddsBiasesApart = kHasBias && kMultipliesBf16;
  static constexpr int kCentre = Type::kHasTable ? table_offset(Type::kScheme) : 1 << (Type::kBits - 1);
};

// The values of a codebook's entries, with table_offset() and four to a word. L1 keeps them.
template <class Type>
struct WideCodebook {
  static constexpr int kEntryWords = Type::kEntryWeights / 4;

  alignas(8) uint32_t words[kEntryWords << Type::kIndexBits] = {};

  consteval WideCodebook() {
    for (int i = 0; i < Type::kEntryWeights << Type::kIndexBits; ++i) {
      const int level = level_in_entry(Type::kScheme, i / Type::kEntryWeights, i % Type::kEntryWeights);
      words[i / 4] |= static_cast<uint32_t>(code_values(Type::kScheme)[level] + table_offset(Type::kScheme))
                      << i % 4 * 8;
    }
  }
};

template <class Type>
static __device__ const WideCodebook<Type> kWideCodebook{};

template <class Type, int kColumns>
struct Stretch<SuperblockCodec<Type>, kColumns> : StretchSteps<kUnitColumns, kColumns> {
  using Codec = SuperblockCodec<Type>;
  using Plain = Step<cuda::Codec<Type::kHasCodebook ? 4 : Type::kBits, 32>>;
  static constexpr int kUnits = kColumns / kUnitColumns;
  static constexpr int kPlanes = Type::kExtraPlanes > 0 ? Type::kExtraPlanes : 1;

  Plain steps[kUnits];  // With a codebook, `low` is the lane's indices and `more` the signs.
  uint2 scales, biases;
  uint32_t extra_bytes[kUnits / 4][kPlanes];  // Of the two rows.

  __device__ void load(const Matrix& /*matrix*/, const std::byte* panel, int column) {
    const int g = lane_index() / 4, t = lane_index() % 4;
    const int first_unit = kUnits < kSuperblockUnits ? column % kSubscaledColumns / kUnitColumns : 0;
    const std::byte* block = kept(panel + static_cast<unsigned>(column / kSubscaledColumns * Type::kBlockBytes));
    const std::byte* lines = block + (Type::kHeaderBytes + first_unit * Type::kUnitBytes);
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const std::byte* unit = lines + i * Type::kUnitBytes;
      if constexpr (Type::kHasCodebook) {
        const auto line = [&](int index) {
          return __ldcg(reinterpret_cast<const uint2*>(unit + index * kLineBytes) + g);
        };
        steps[i].low[0] = line(Type::kEntryWeights == 4 ? t / 2 : 0);
        steps[i].more[0] = Type::kHasSigns ? line(Type::kBits - 1) : uint2{};
      } else {
        steps[i].load_codes(unit + Plain::lane_offset());
      }
    }
    if constexpr (Type::kFloats > 0) scales = load_pair(Type::kFloatType, block);
    if constexpr (Type::kHasBias) biases = load_pair(Type::kFloatType, block + Type::kScaleBytes);
    if constexpr (Type::kExtraPlanes > 0) {
#pragma unroll
      for (int i = 0; i < kUnits / 4 * kPlanes; ++i) {
        const int offset = Type::plane(i % kPlanes).offset(first_unit + i / kPlanes * 4 + t);
        extra_bytes[i / kPlanes][i % kPlanes] = __ldcg(reinterpret_cast<const uint16_t*>(block + offset) + g);
      }
    }
  }

  // By the whole warp.
  __device__ Unpacked<Codec> unpack(const Matrix& matrix, int index) const {
    const Plain& step = steps[index];
    int extras[2] = {};
    if constexpr (Type::kExtraPlanes > 0 && !Type::kHasBias) share_extras(index, extras);
    Unpacked<Codec> result;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const uint32_t low = row ? step.low[0].y : step.low[0].x;
      uint32_t more = 0;
      if constexpr (Type::kHasCodebook || Plain::kHigh > 0) more = row ? step.more[0].y : step.more[0].x;
      if constexpr (Type::kSignsAreEven) extras[row] |= Type::extras_in_signs(static_cast<int>(more));
      const uint2 octet = Type::kHasCodebook ? look_up_octet(low, more, extras[row]) : plain_octet(matrix, low, more);
      result.codes[0][row] = octet.x, result.codes[0][2 + row] = octet.y;
    }
    if constexpr (Type::kHasBias) {
      // With four factors to a unit, it is quicker to pass on the floats than to have every lane make them.
      const auto share = [&](float2 pair) {
        return float2{__shfl_sync(kAllLanes, pair.x, index % 4, 4), __shfl_sync(kAllLanes, pair.y, index % 4, 4)};
      };
      const Scaling own = own_scaling(index / 4);
      result.scales[0] = share(own.scale), result.biases[0] = share(own.bias);
    } else {
#pragma unroll
      for (int run = 0; run < Type::kGroups; ++run) {
        const float2 scale = result.scales[run] = scale_of(extras, run);
        result.biases[run] = {-Codec::kCentre * scale.x, -Codec::kCentre * scale.y};
      }
    }
    return result;
  }

  struct Scaling {
    float2 scale, bias;
  };

  // Of unit 4 * `four` + t, in a type with biases.
  __device__ Scaling own_scaling(int four) const {
    int extras[2] = {};
    own_extras(four, extras);
    const float2 own = decode_pair(Type::kFloatType, biases);
    return {scale_of(extras, 0),
            {-own.x * static_cast<float>(Type::bias_factor(extras[0])),
             -own.y * static_cast<float>(Type::bias_factor(extras[1]))}};
  }

 private:
  __device__ void own_extras(int four, int (&extras)[2]) const {
#pragma unroll
    for (int i = 0; i < 2 * kPlanes; ++i) {
      const auto bytes = static_cast<int>(extra_bytes[four][i / 2]);
      extras[i % 2] |= Type::plane(i / 2).extras(bytes >> i % 2 * 8, lane_index() % 4);
    }
  }

  __device__ void share_extras(int index, int (&extras)[2]) const {
    own_extras(index / 4, extras);
    if constexpr (Type::kExtraBits <= 16) {
      const uint32_t both = __shfl_sync(kAllLanes, static_cast<uint32_t>(extras[0] | extras[1] << 16), index % 4, 4);
      extras[0] = static_cast<int>(both & 0xFFFF), extras[1] = static_cast<int>(both >> 16);
    } else {
      for (int& own : extras) own = __shfl_sync(kAllLanes, own, index % 4, 4);
    }
  }

  __device__ float2 scale_of(const int (&extras)[2], int run) const {
    const int upper = Type::factor(extras[0], run), lower = Type::factor(extras[1], run);
    if constexpr (Type::kFloats == 0) return {__uint_as_float(upper), __uint_as_float(lower)};
    const float2 own = decode_pair(Type::kFloatType, scales);
    return {own.x * Type::kMultiplier * static_cast<float>(upper),
            own.y * Type::kMultiplier * static_cast<float>(lower)};
  }

  __device__ static uint2 plain_octet(const Matrix& matrix, uint32_t low, uint32_t more) {
    const uint2 codes{Plain::unpack_quad(matrix, low, more, 0), Plain::unpack_quad(matrix, low, more, 1)};
    if constexpr (!Type::kHasTable)
      return codes;
    else
      return {look_up(table_of<Type::kScheme>(), codes.x), look_up(table_of<Type::kScheme>(), codes.y)};
  }

  __device__ static uint2 look_up_octet(uint32_t indices, uint32_t signs, int extras) {
    uint2 values{};
    if constexpr (Type::kHasCodebook) {
      const int t = lane_index() % 4;
      const uint32_t* codebook = kWideCodebook<Type>.words;
      const auto index = [&](int entry) {
        return (indices >> 8 * Type::byte_of_entry(entry) & 0xFF) | Type::high_index_bits(extras, entry);
      };
      if constexpr (Type::kEntryWeights == 4) {
        values = {__ldg(codebook + index(2 * t)), __ldg(codebook + index(2 * t + 1))};
      } else {
        values = __ldg(reinterpret_cast<const uint2*>(codebook) + index(t));
      }
      if constexpr (Type::kHasSigns) {
        // 64 + value becomes 64 - value.
        const auto negate = [](uint32_t four, uint32_t which) {
          return (four ^ (which & kOnes) * 0x7F) + (which & kOnes);
        };
        const auto own = static_cast<uint32_t>(Type::all_signs(static_cast<int>(signs))) >> t;
        values = {negate(values.x, own), negate(values.y, own >> 4)};
      } else {
        const uint32_t shift = Type::shifts_down(extras, t) * 2 * kOnes;
        values = {values.x - shift, values.y - shift};
      }
    }
    return values;
  }
};

}  // namespace sluice::cuda
