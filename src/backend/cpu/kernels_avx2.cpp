#include <immintrin.h>

#include "backend/cpu/kernels.h"

namespace sluice::cpu {
namespace {

constexpr int kLanes = 8;
constexpr int kTileTokens = 4;
constexpr bool kDotTakesWholeBytes = false;

#include "backend/cpu/vector_types.inl"

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

inline Floats load_f16(const std::byte* halves) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves)));
}

inline Floats load_bf16(const std::byte* halves) {
  return Floats(
      _mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves))), 16));
}

inline void split_f16(Words words, Floats& low, Floats& high) {
  const __m256i halves =
      _mm256_permute4x64_epi64(_mm256_packus_epi32(__m256i(words & 0xFFFF), __m256i(words >> 16)), 0xD8);
  low = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
  high = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
}

inline Ints load_bytes(const std::byte* bytes) {
  return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes))));
}

inline Words look_up(const int8_t* table, Words codes) {
  return Words(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), __m256i(codes)));
}

inline void store_bytes(Ints values, int8_t* out) {
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)), _mm256_extracti128_si256(__m256i(values), 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(out), _mm_packs_epi16(shorts, shorts));
}

// The sums are pairs of 16 bits, which hold eight steps of 4-bit codes: 8 * 2 * 15 * 127 < 2^15.
inline Ints dot_step(Ints sums, Words codes, Ints activations) {
  sums = Ints(_mm256_add_epi16(__m256i(sums), _mm256_maddubs_epi16(__m256i(codes), __m256i(activations))));
  asm("" : "+x"(sums));  // Keeps the compiler from reordering the sums, which spills registers.
  return sums;
}

inline Ints dot_finish(Ints sums, int16_t factor) {
  return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(factor)));
}

#include "backend/cpu/kernel_table.inl"

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels("avx2");

}  // namespace sluice::cpu
