// Looks up a superblock's entries in its codebook, for one vector of rows.
//
// `pairs` holds the indices of two successive entries in each word. octet() then gives the levels of eight successive
// weights, as the nibbles of a plane's word.

template <class Type>
using IndexPairs = Words[kSuperblockUnits * Type::kUnitEntries / 2];

#if defined(__AVX512BW__)
// AVX-512 picks from 64 entries at once, which beats loads, and by far AMD's gathers.
template <int kEntries>
[[gnu::always_inline]] inline __m512i pick_entries(const uint16_t* codebook, __m512i indices) {
  if constexpr (kEntries == 64) {
    return _mm512_permutex2var_epi16(load<__m512i>(codebook), indices, load<__m512i>(codebook + 32));
  } else {
    constexpr int kHalf = kEntries / 2;
    return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(indices, _mm512_set1_epi16(kHalf)),
                                   pick_entries<kHalf>(codebook, indices),
                                   pick_entries<kHalf>(codebook + kHalf, indices));
  }
}

template <class Type>
class CodebookLevels {
 public:
  [[gnu::always_inline]] explicit CodebookLevels(const IndexPairs<Type>& pairs) {
    static constexpr Codebook kCodebook;
    for (int i = 0; i < kSuperblockUnits * Type::kUnitEntries / 2; ++i)
      pairs_[i] = Words(pick_entries<kEntries>(kCodebook.entries, __m512i(pairs[i])));
  }

  [[gnu::always_inline]] Words octet(int unit, int index) const {
    constexpr int kDistance = kIsWhole ? 14 : 12;
    const Words pair = pairs_[kIsWhole ? unit * 2 + index / 2 : unit * 4 + index];
    const Words differing = (pair ^ pair >> kDistance) & (kIsWhole ? 0xCCCC : 0xF0F0);
    const Words swapped = pair ^ differing ^ differing << kDistance;
    return kIsWhole ? swapped >> index % 2 * 2 & 0x33333333 : swapped;
  }

 private:
  static constexpr int kEntries = 1 << Type::kIndexBits;
  static constexpr bool kIsWhole = Type::kEntryWeights == 8;  // An entry is an octet, and not half of one.

  // Each entry's bits lie so that one swap between a word's halves puts a pair of entries in a plane's order.
  struct Codebook {
    alignas(64) uint16_t entries[kEntries] = {};

    consteval Codebook() {
      for (int index = 0; index < kEntries; ++index) {
        for (int i = 0; i < Type::kEntryWeights; ++i) {
          const int place = kIsWhole ? i % 2 * 8 + i / 4 * 4 + i / 2 % 2 * 2 : i % 2 * 8 + i / 2 * 4;
          entries[index] |= level_in_entry(Type::kScheme, index, i) << place;
        }
      }
    }
  };

  IndexPairs<Type> pairs_;
};
#else
// Loads and stores bound this, so each octet is stored once, as it will be used.
template <class Type>
class CodebookLevels {
 public:
  [[gnu::always_inline]] explicit CodebookLevels(const IndexPairs<Type>& pairs) {
    static constexpr Codebook kCodebook;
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
#endif
