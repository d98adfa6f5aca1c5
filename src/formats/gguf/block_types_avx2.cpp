#include <immintrin.h>

#include <array>
#include <bit>

#include "formats/gguf/block_types.h"
#include "formats/layout/planes.h"
#include "formats/layout/superblocks.h"

namespace sluice::gguf {
namespace {

constexpr int kLanes = 8;
using Lanes = uint32_t __attribute__((vector_size(4 * kLanes)));
using LanePointers = std::array<const std::byte*, kLanes>;

template <class Item>
[[gnu::always_inline]] inline Lanes gather(const LanePointers& rows, size_t offset) {
  const auto item = [&](int row) {
    Item value;
    std::memcpy(&value, rows[row] + offset, sizeof value);
    return uint32_t{value};
  };
  return Lanes{item(0), item(1), item(2), item(3), item(4), item(5), item(6), item(7)};
}

// Each half of a vector takes four rows.
template <int kWords>
[[gnu::always_inline]] inline std::array<Lanes, kWords> transpose(const LanePointers& rows, size_t offset) {
  std::array<Lanes, kWords> words;
#pragma GCC unroll 16
  for (int first = 0; first + 4 <= kWords; first += 4) {
    const auto at = [&](int row) { return reinterpret_cast<const __m128i*>(rows[row] + offset + first * kWordBytes); };
    __m256i own[4];
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row) own[row] = _mm256_loadu2_m128i(at(row + 4), at(row));
    const __m256i first_low = _mm256_unpacklo_epi32(own[0], own[1]), last_low = _mm256_unpacklo_epi32(own[2], own[3]);
    const __m256i first_high = _mm256_unpackhi_epi32(own[0], own[1]), last_high = _mm256_unpackhi_epi32(own[2], own[3]);
    words[first] = Lanes(_mm256_unpacklo_epi64(first_low, last_low));
    words[first + 1] = Lanes(_mm256_unpackhi_epi64(first_low, last_low));
    words[first + 2] = Lanes(_mm256_unpacklo_epi64(first_high, last_high));
    words[first + 3] = Lanes(_mm256_unpackhi_epi64(first_high, last_high));
  }
#pragma GCC unroll 4
  for (int word = kWords / 4 * 4; word < kWords; ++word)
    words[word] = gather<uint32_t>(rows, offset + word * kWordBytes);
  return words;
}

template <size_t kLines>
[[gnu::always_inline]] inline void store_lines(const std::array<Lanes, kLines>& lines, std::byte* first) {
#pragma GCC unroll 8
  for (size_t line = 0; line < kLines; ++line)
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(first + line * kLineBytes), __m256i(lines[line]));
}

// Each item fits its type.
template <class Item>
[[gnu::always_inline]] inline void store_items(Lanes items, std::byte* first) {
  if constexpr (sizeof(Item) == kWordBytes) return store_lines<1>({items}, first);
  __m128i narrow =
      _mm_packus_epi32(_mm256_castsi256_si128(__m256i(items)), _mm256_extracti128_si256(__m256i(items), 1));
  if constexpr (sizeof(Item) == 1) narrow = _mm_packus_epi16(narrow, narrow);
  if constexpr (sizeof(Item) < kWordBytes) std::memcpy(first, &narrow, kLanes * sizeof(Item));
}

#include "formats/gguf/block_layouts.inl"

}  // namespace

constinit const std::span<const BlockType> kBlockTypesWithAvx2 = kTypes;

}  // namespace sluice::gguf
