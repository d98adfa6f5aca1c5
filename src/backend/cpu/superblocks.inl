// Opens a superblock of a panel: it works out the scalings of all runs, and turns a codebook's indices into plain 4-bit
// codes. After that, the tiles of the simpler formats serve.

using BlockScalings = Scaling[kPanelVectors];  // One run's.
using PlainCodes = Words[kSuperblockUnits * 4][kPanelVectors];

template <class Type, template <class> class Levels>
class SuperblockReader {
 public:
  [[gnu::noinline]] static void open(const std::byte* block, BlockScalings* scalings, PlainCodes& codes) {
    for (int v = 0; v < kPanelVectors; ++v) {
      const SuperblockReader reader(block, v);
      Ints extras[kSuperblockUnits];
#pragma GCC unroll 8
      for (int unit = 0; unit < kSuperblockUnits; ++unit) {
        extras[unit] = reader.extras(unit);
#pragma GCC unroll 2
        for (int group = 0; group < Type::kGroups; ++group)
          scalings[unit * Type::kGroups + group][v] = reader.scaling(extras[unit], group);
      }
      if constexpr (Type::kHasCodebook) reader.expand(extras, codes);
    }
  }

 private:
  [[gnu::always_inline]] SuperblockReader(const std::byte* block, int v) : block_(block), v_(v) {
    if (Type::kFloats > 0) scale_ = load_scales(Type::kFloatType, block, v) * Type::kMultiplier;
    if (Type::kHasBias) bias_ = -load_scales(Type::kFloatType, block + Type::kScaleBytes, v);
  }

  [[gnu::always_inline]] Ints word(int unit, int line) const {
    return load<Ints>(block_ + Type::kHeaderBytes + unit * Type::kUnitBytes + line * kLineBytes + v_ * kVectorBytes);
  }

  [[gnu::always_inline]] Ints extras(int unit) const {
    Ints all = Type::kSignsAreEven ? Type::extras_in_signs(word(unit, Type::kBits - 1)) : Ints{};
#pragma GCC unroll 4
    for (int index = 0; index < Type::kExtraPlanes; ++index)
      all |= Type::plane(index).extras(load_bytes(block_ + Type::plane(index).offset(unit) + v_ * kLanes), unit);
    return all;
  }

  [[gnu::always_inline]] Scaling scaling(Ints extras, int group) const {
    constexpr int kOffset = Type::kHasTable ? table_offset(Type::kScheme) : 1 << (Type::kBits - 1);
    const Ints factor = Type::factor(extras, group);
    const Floats scale = Type::kFloats > 0 ? scale_ * __builtin_convertvector(factor, Floats) : Floats(factor);
    if (Type::kHasBias) return {scale, bias_ * __builtin_convertvector(Type::bias_factor(extras), Floats)};
    return {scale, scale * -static_cast<float>(kOffset)};
  }

  [[gnu::always_inline]] void expand(const Ints (&extras)[kSuperblockUnits], PlainCodes& codes) const {
    const Levels<Type> levels({block_ + Type::kHeaderBytes + v_ * kVectorBytes, extras});
    for (int unit = 0; unit < kSuperblockUnits; ++unit) {
      const Ints signs = Type::all_signs(word(unit, Type::kBits - 1));
#pragma GCC unroll 4
      for (int octet = 0; octet < 4; ++octet) {
        const Words negative =
            Type::kHasSigns ? Words(signs) << (3 - octet) : Words(-Type::shifts_down(extras[unit], octet));
        codes[unit * 4 + octet][v_] = levels.octet(unit, octet) | (negative & 0x88888888);
      }
    }
  }

  const std::byte* block_;
  int v_;
  Floats scale_{}, bias_{};
};

// `codes` are written only if the scheme has a codebook.
using OpenSuperblock = void (*)(const std::byte* block, BlockScalings* scalings, PlainCodes& codes);

// Null for the other schemes.
inline OpenSuperblock opener_of(Scheme scheme) {
  if (!is_superblock(scheme)) return nullptr;
  return with_superblock(scheme, []<class Type>(Type) -> OpenSuperblock {
#if defined(__AVX512BW__)
    if constexpr (Type::kHasCodebook) {
      if (__builtin_cpu_supports("avx512vbmi")) return SuperblockReader<Type, PermutedLevels>::open;
    }
#endif
    return SuperblockReader<Type, LoadedLevels>::open;
  });
}

// Only these codecs pay for the choice.
template <class Codec, int kRunColumns>
constexpr bool kServesSuperblocks = kRunColumns == 16 ? Codec::kBits == 3 || Codec::kBits == 4
                                                      : kRunColumns == 32 && (Codec::kBits == 4 || Codec::kBits == 5);

inline void prefetch_range(const std::byte* first, int bytes) {
  for (int at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(first + at);
}
