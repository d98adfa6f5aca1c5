#pragma once

// The schemes that keep GGUF's blocks of 256 columns at their own size. docs/format.md has the layout.
//
// A block is its floats, then a few "extra" bits for each unit of 32 columns, then the units' lines. The extras hold a
// small factor of the scale for each group, and whatever else the lines have no room for.
//
// The functions here serve one row, a vector of rows on any instruction set, and a GPU's lane alike. `Int` is a signed
// 32-bit integer or a vector of them.

#include <cstdint>

#include "formats/layout/matrix.h"

namespace sluice {

constexpr int kSuperblockUnits = kSubscaledColumns / kUnitColumns;

struct Superblock {
  const char* name;
  Format format;       // Its bits are a unit's lines.
  int floats;          // For each row: none, a scale, or a scale and a bias.
  int extra_bits;      // That the header has for each unit of a row.
  int factor_bits;     // For each group. They are the lowest of the extras.
  float multiplier;    // Of the scale.
  int index_bits = 0;  // Of an entry in the codebook, if there is one.
};

constexpr Superblock kSuperblocks[] = {
    {"q3_k", {FloatType::kF16, 3, 16, Scheme::kQ3K}, 1, 12, 6, 1},
    {"q4_k", {FloatType::kF16, 4, 32, Scheme::kQ4K}, 2, 12, 6, 1},
    {"q5_k", {FloatType::kF16, 5, 32, Scheme::kQ5K}, 2, 12, 6, 1},
    {"iq4_xs", {FloatType::kF16, 4, 32, Scheme::kIq4Xs}, 1, 6, 6, 1},
    {"mxfp4", {FloatType::kF16, 4, 32, Scheme::kMxfp4}, 0, 8, 8, 1},
    {"nvfp4", {FloatType::kF32, 4, 16, Scheme::kNvfp4}, 1, 14, 7, 0x1p-10F},
    {"iq1_s", {FloatType::kF16, 1, 32, Scheme::kIq1S}, 1, 16, 3, 0.125F, 11},
    {"iq1_m", {FloatType::kF16, 1, 16, Scheme::kIq1M}, 1, 22, 3, 0.125F, 11},
    {"iq2_xxs", {FloatType::kF16, 2, 32, Scheme::kIq2Xxs}, 1, 0, 4, 0.125F, 8},
    {"iq2_xs", {FloatType::kF16, 2, 16, Scheme::kIq2Xs}, 1, 8, 4, 0.125F, 9},
    {"iq2_s", {FloatType::kF16, 2, 16, Scheme::kIq2S}, 1, 16, 4, 0.125F, 10},
    {"iq3_xxs", {FloatType::kF16, 3, 32, Scheme::kIq3Xxs}, 1, 0, 4, 0.25F, 8},
    {"iq3_s", {FloatType::kF16, 3, 32, Scheme::kIq3S}, 1, 12, 4, 1, 9},
};

[[gnu::always_inline]] constexpr bool is_superblock(Scheme scheme) { return scheme >= Scheme::kQ3K; }
[[gnu::always_inline]] constexpr bool has_table(Scheme scheme) {
  return scheme == Scheme::kNonlinear || scheme == Scheme::kE2m1 || scheme >= Scheme::kIq4Xs;
}
[[gnu::always_inline]] constexpr bool has_codebook(Scheme scheme) { return scheme >= Scheme::kIq1S; }

[[gnu::always_inline]] constexpr const Superblock& superblock_of(Scheme scheme) {
  return kSuperblocks[static_cast<int>(scheme) - static_cast<int>(Scheme::kQ3K)];
}

// One of them, for the compiler.
template <Scheme kWhich>
struct SuperblockType {
  static constexpr Scheme kScheme = kWhich;
  static constexpr FloatType kFloatType = superblock_of(kScheme).format.type;
  static constexpr int kBits = superblock_of(kScheme).format.bits;
  static constexpr int kGroup = superblock_of(kScheme).format.group;
  static constexpr int kFloats = superblock_of(kScheme).floats;
  static constexpr int kExtraBits = superblock_of(kScheme).extra_bits;
  static constexpr int kFactorBits = superblock_of(kScheme).factor_bits;
  static constexpr float kMultiplier = superblock_of(kScheme).multiplier;
  static constexpr int kIndexBits = superblock_of(kScheme).index_bits;

  static constexpr int kGroups = kUnitColumns / kGroup;  // Of a unit.
  static constexpr int kScaleBytes = kPanelRows * (kFloatType == FloatType::kF32 ? 4 : 2);
  static constexpr int kFloatsBytes = kFloats * kScaleBytes;
  static constexpr int kHeaderBytes = kFloatsBytes + kExtraBits * kPanelRows;
  static constexpr int kUnitBytes = kBits * kLineBytes;
  static constexpr int kBlockBytes = kHeaderBytes + kSuperblockUnits * kUnitBytes;
  static constexpr bool kHasBias = kFloats == 2;
  static constexpr bool kHasCodebook = has_codebook(kScheme);
  static constexpr bool kHasTable = has_table(kScheme);

  // The extras lie in planes of whole bytes, then one of nibbles and one of bit pairs, as far as their width has those.
  // A plane is strips of a byte for each row, and a byte serves as many successive units as fit.
  static constexpr int kExtraPlanes = kExtraBits / 8 + kExtraBits / 4 % 2 + kExtraBits / 2 % 2;

  struct Plane {
    int first_bit;
    int bits;

    [[gnu::always_inline]] constexpr int offset(int unit) const {
      return kFloatsBytes + (first_bit + unit * bits / 8) * kPanelRows;
    }
    [[gnu::always_inline]] constexpr int shift(int unit) const { return unit * bits % 8; }

    template <class Int>
    [[gnu::always_inline]] constexpr Int extras(Int byte, int unit) const {
      return (byte >> shift(unit) & ((1 << bits) - 1)) << first_bit;
    }
  };

  [[gnu::always_inline]] static constexpr Plane plane(int index) {
    if (index < kExtraBits / 8) return {8 * index, 8};
    return index == kExtraBits / 8 && kExtraBits % 8 >= 4 ? Plane{8 * index, 4} : Plane{kExtraBits - 2, 2};
  }

  template <class Int>
  [[gnu::always_inline]] static constexpr Int field(Int extras, int first_bit, int bits) {
    return extras >> first_bit & ((1 << bits) - 1);
  }

  // A group's scale is the block's, times kMultiplier, times this. MXFP4 has only this, as the bits of a float.
  template <class Int>
  [[gnu::always_inline]] static constexpr Int factor(Int extras, int group) {
    const Int bits = field(extras, group * kFactorBits, kFactorBits);
    if constexpr (kHasCodebook) {
      return bits + bits + 1;
    } else if constexpr (kScheme == Scheme::kMxfp4) {
      return bits < 2 ? (bits + 1) << 21 : (bits - 1) << 23;  // Half of 2^(bits - 127). The two smallest are subnormal.
    } else if constexpr (kScheme == Scheme::kNvfp4) {
      // An E4M3 float without its sign, in units of its smallest value.
      return bits < 8 ? bits : ((bits & 7) + 8) << ((bits - 8) >> 3 & 15);
    } else {
      return kHasBias ? bits : bits - 32;
    }
  }

  // The block's bias times this is subtracted from each weight.
  template <class Int>
  [[gnu::always_inline]] static constexpr Int bias_factor(Int extras) {
    return field(extras, kFactorBits, kFactorBits);
  }

  // With a codebook, a unit's first lines hold the low bytes of its entries' indices. An entry gives the magnitudes of
  // four or eight weights. The last line holds their signs, but in IQ1, where the extras say which way a weight is
  // shifted by an eighth of a step.
  static constexpr int kEntryWeights = kBits == 3 ? 4 : 8;
  static constexpr int kUnitEntries = kUnitColumns / kEntryWeights;
  static constexpr bool kHasSigns = kHasCodebook && kBits > 1;
  // Of eight weights, an even number are negative. So the last nibble of the signs is free, for four more extras.
  static constexpr bool kSignsAreEven = kHasSigns && kScheme != Scheme::kIq2S && kScheme != Scheme::kIq3S;

  template <class Int>
  [[gnu::always_inline]] static constexpr Int extras_in_signs(Int signs) {
    return field(signs, 28, 4) << kExtraBits;
  }

  // Bit 8i + 4h + o is the sign of column 8o + 4h + i.
  template <class Int>
  [[gnu::always_inline]] static constexpr Int all_signs(Int signs) {
    if constexpr (!kSignsAreEven) return signs;
    signs &= 0x0FFFFFFF;
    Int parity = signs ^ signs << 16;
    parity ^= parity << 8;
    return signs | ((parity ^ parity << 4) & ~0x0FFFFFFF);
  }

  // Which byte of its line's word an entry has. A mask then gives two successive entries, in the word's halves.
  [[gnu::always_inline]] static constexpr int byte_of_entry(int entry) { return entry / 2 % 2 + entry % 2 * 2; }

  // What an index has above its low byte follows the factors in the extras.
  static constexpr int kHighBits = kIndexBits - 8;
  [[gnu::always_inline]] static constexpr int first_high_bit(int entry) {
    return kGroups * kFactorBits + entry * kHighBits;
  }

  template <class Int>
  [[gnu::always_inline]] static constexpr Int high_index_bits(Int extras, int entry) {
    return field(extras, first_high_bit(entry), kHighBits) << 8;
  }

  // IQ1's bit for the eight weights of an entry, which is set if they are shifted down.
  template <class Int>
  [[gnu::always_inline]] static constexpr Int shifts_down(Int extras, int entry) {
    return field(extras, kScheme == Scheme::kIq1S ? 15 : 18 + entry, 1);
  }
};

// Returns pick(SuperblockType<scheme>()).
template <Scheme kNext = Scheme::kQ3K, class Pick>
[[gnu::always_inline]] constexpr auto with_superblock(Scheme scheme, const Pick& pick) {
  if constexpr (kNext != Scheme::kIq3S) {
    if (scheme != kNext) return with_superblock<static_cast<Scheme>(static_cast<int>(kNext) + 1)>(scheme, pick);
  }
  return pick(SuperblockType<kNext>());
}

// What a code stands for in a scheme with a table. With a codebook, a code is an entry's level, plus 8 for the sign.
constexpr int8_t kIq1Values[16] = {-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7};
constexpr int8_t kIq2Values[16] = {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43};
constexpr int8_t kIq3XxsValues[16] = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};
constexpr int8_t kIq3SValues[16] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

// Null for a scheme without a table.
[[gnu::always_inline]] constexpr const int8_t* code_values(Scheme scheme) {
  if (scheme == Scheme::kNonlinear || scheme == Scheme::kIq4Xs) return kNonlinearValues;
  if (scheme == Scheme::kE2m1 || scheme == Scheme::kMxfp4 || scheme == Scheme::kNvfp4) return kE2m1Values;
  if (!has_table(scheme)) return nullptr;
  if (scheme >= Scheme::kIq3Xxs) return scheme == Scheme::kIq3Xxs ? kIq3XxsValues : kIq3SValues;
  return scheme >= Scheme::kIq2Xxs ? kIq2Values : kIq1Values;
}

// Kernels multiply unsigned values, so they add this to a table's. Some instruction sets are quicker below 128.
[[gnu::always_inline]] constexpr int table_offset(Scheme scheme) { return scheme >= Scheme::kMxfp4 ? 64 : 128; }

// Row `lane` of one block.
void decode_superblock(Scheme scheme, const std::byte* block, int lane, float* out);

}  // namespace sluice
