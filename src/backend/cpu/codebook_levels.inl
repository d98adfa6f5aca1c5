// Two ways to look up a superblock's entries in its codebook, for one vector of rows. Their octet() gives the levels of
// eight successive weights, as the nibbles of a plane's word.

template <class Type>
struct EntryIndices {
  const std::byte* lines;
  const Ints* extras;

  // Of four entries.
  [[gnu::always_inline]] Words low_bytes(int unit, int line) const {
    return load<Words>(lines + unit * Type::kUnitBytes + line * kLineBytes);
  }
};

// Loads and stores bound this, so each octet is stored once, as it will be used.
template <class Type>
class LoadedLevels {
 public:
  [[gnu::always_inline]] explicit LoadedLevels(const EntryIndices<Type>& indices) {
    static constexpr Codebook kCodebook;
    Words pairs[kSuperblockUnits * kPairs];  // Two successive entries' indices in each word.
    for (int unit = 0; unit < kSuperblockUnits; ++unit) {
      auto high_bits = Words(Type::field(indices.extras[unit], Type::first_high_bit(0), 2 * kPairs * kHighBits));
      high_bits |= high_bits >> kHighBits << 16;  // One shift then serves both entries of a pair.
#pragma GCC unroll 4
      for (int pair = 0; pair < kPairs; ++pair) {
        pairs[unit * kPairs + pair] = (indices.low_bytes(unit, pair / 2) >> pair % 2 * 8 & 0x00FF00FF) |
                                      (high_bits << (8 - 2 * pair * kHighBits) & 0x01000100U * ((1U << kHighBits) - 1));
      }
    }
    using Word [[gnu::may_alias]] = uint32_t;
    const Word* in = reinterpret_cast<const Word*>(pairs);
    Word* out = reinterpret_cast<Word*>(octets_);
    for (int octet = 0; octet < kSuperblockUnits * 4; octet += 2 / kParts, in += kLanes) {
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint32_t first = kCodebook.entries[0][in[lane] & 0xFFFF];
        const uint32_t second = kCodebook.entries[kParts - 1][in[lane] >> 16];
        out[octet * kLanes + lane] = as_scalar(kParts == 2 ? first | second : first);
        if constexpr (kParts == 1) out[(octet + 1) * kLanes + lane] = as_scalar(second);
      }
    }
  }

  [[gnu::always_inline]] Words octet(int unit, int index) const { return octets_[unit * 4 + index]; }

 private:
  static constexpr int kEntries = 1 << Type::kIndexBits;
  static constexpr int kHighBits = Type::kHighBits;
  static constexpr int kPairs = Type::kUnitEntries / 2;   // Of a unit.
  static constexpr int kParts = 8 / Type::kEntryWeights;  // The entries of an octet.

  // Each entry at each of its places in an octet.
  struct Codebook {
    alignas(64) uint32_t entries[kParts][kEntries] = {};

    consteval Codebook() {
      for (int index = 0; index < kEntries; ++index) {
        for (int i = 0; i < 8; ++i) {
          entries[i / Type::kEntryWeights][index] |= level_in_entry(Type::kScheme, index, i % Type::kEntryWeights)
                                                     << (i % 4 * 8 + i / 4 * 4);
        }
      }
    }
  };

  // Keeps the compiler from building vectors lane by lane, which is slower than storing the words.
  [[gnu::always_inline]] static uint32_t as_scalar(uint32_t word) {
    asm("" : "+r"(word));
    return word;
  }

  Words octets_[kSuperblockUnits * 4];
};

#if defined(__AVX512BW__)
// Needs VBMI, whose instruction picks 64 bytes from 64 at once. It is written as assembly, since the rest of this
// file must run without.
template <class Type>
class PermutedLevels {
 public:
  [[gnu::always_inline]] explicit PermutedLevels(const EntryIndices<Type>& indices) {
    static constexpr Codebook kCodebook;
    for (int unit = 0; unit < kSuperblockUnits; ++unit) {
#pragma GCC unroll 2
      for (int line = 0; line < kLines; ++line) {
        const auto low = __m512i(indices.low_bytes(unit, line));
        const __m512i high = high_bytes(indices.extras[unit], line);
        const auto first = Words(pick<kEntries>(kCodebook.bytes[0], low, high));
        const auto second = Words(pick<kEntries>(kCodebook.bytes[1], low, high));
        Words* pairs = pairs_ + 2 * (unit * kLines + line);
        pairs[0] = (first & 0x00FF00FF) | (second << 8 & 0xFF00FF00);
        pairs[1] = (first >> 8 & 0x00FF00FF) | (second & 0xFF00FF00);
      }
    }
  }

  [[gnu::always_inline]] Words octet(int unit, int index) const {
    const Words pair = pairs_[kIsWhole ? unit * 2 + index / 2 : unit * 4 + index];
    const Words swapped = kIsWhole ? swap_bits(pair, 0xCCCC, 14) : swap_bits(pair, 0xF0F0, 12);
    return kIsWhole ? swapped >> index % 2 * 2 & 0x33333333 : swapped;
  }

 private:
  static constexpr int kEntries = 1 << Type::kIndexBits;
  static constexpr int kLines = Type::kUnitEntries / 4;
  static constexpr bool kIsWhole = Type::kEntryWeights == 8;  // An entry is an octet, and not half of one.

  // Each entry's two bytes. Its bits lie so that one swap between a word's halves puts a pair in a plane's order.
  struct Codebook {
    alignas(64) uint8_t bytes[2][kEntries] = {};

    consteval Codebook() {
      for (int index = 0; index < kEntries; ++index) {
        for (int i = 0; i < Type::kEntryWeights; ++i)
          bytes[i % 2][index] |= level_in_entry(Type::kScheme, index, i) << (kIsWhole ? i / 2 * 2 : i / 2 * 4);
      }
    }
  };

  // Each byte starts with the high bits of the index whose low byte has its place in the line.
  [[gnu::always_inline]] static __m512i high_bytes(Ints extras, int line) {
    uint32_t starts = 0;
#pragma GCC unroll 4
    for (int entry = 0; entry < 4; ++entry) {
      starts |= Type::first_high_bit(4 * line + entry) << 8 * Type::byte_of_entry(entry);
    }
    const __m512i of_two_rows = _mm512_set1_epi64(static_cast<int64_t>(starts + 0x20202020) << 32 | starts);
    __m512i bytes;
    asm("vpmultishiftqb %2, %1, %0" : "=v"(bytes) : "v"(of_two_rows), "v"(extras));
    return bytes;
  }

  template <int kCount>
  [[gnu::always_inline]] static __m512i pick(const uint8_t* table, __m512i low, __m512i high) {
    if constexpr (kCount > 256) {
      return _mm512_mask_blend_epi8(_mm512_test_epi8_mask(high, _mm512_set1_epi8(kCount / 512)),
                                    pick<kCount / 2>(table, low, high),
                                    pick<kCount / 2>(table + kCount / 2, low, high));
    } else {
      const auto* quarters = reinterpret_cast<const __m512i*>(table);
      const __mmask64 is_odd = _mm512_movepi8_mask(__m512i(Words(low) << 1)), is_late = _mm512_movepi8_mask(low);
      const __mmask64 takers[] = {is_odd, is_late, _kand_mask64(is_odd, is_late)};
      __m512i picked;
      asm("vpermb %2, %1, %0" : "=v"(picked) : "v"(low), "vm"(quarters[0]));
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i)
        asm("vpermb %2, %1, %0%{%3%}" : "+v"(picked) : "v"(low), "vm"(quarters[i + 1]), "Yk"(takers[i]));
      return picked;
    }
  }

  Words pairs_[2 * kSuperblockUnits * kLines];  // Two successive entries in each word.
};
#endif
