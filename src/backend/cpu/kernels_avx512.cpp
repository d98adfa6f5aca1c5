// GCC 12 warns about the deliberately undefined operands inside its own AVX-512 intrinsics.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <immintrin.h>

#include "backend/cpu/kernels.h"
#include "formats/layout/codebooks.h"
#include "formats/layout/planes.h"

namespace sluice::cpu {
namespace {

constexpr int kLanes = 16;
constexpr int kTileTokens = 8;
constexpr int kDirectTokens = 2, kFewestWideTokens = 3;
constexpr int kWidePanels = 4, kWideTokens = 6;
constexpr bool kDotTakesWholeBytes = true, kDotSumsAreNarrow = false;

#include "backend/cpu/vector_types.inl"

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

inline __m256i load_halves(const std::byte* halves) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(halves));
}

inline Floats load_f16(const std::byte* halves) { return _mm512_cvtph_ps(load_halves(halves)); }

inline Floats load_bf16(const std::byte* halves) {
  return Floats(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_halves(halves)), 16));
}

inline void split_f16(Words words, Floats& low, Floats& high) {
  low = _mm512_cvtph_ps(_mm512_cvtepi32_epi16(__m512i(words)));
  high = _mm512_cvtph_ps(_mm512_cvtepi32_epi16(__m512i(words >> 16)));
}

inline Ints load_bytes(const std::byte* bytes) { return Ints(_mm512_cvtepi8_epi32(load<__m128i>(bytes))); }

inline Words look_up(const int8_t* table, Words codes) {
  return Words(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), __m512i(codes)));
}

inline void store_bytes(Ints values, int8_t* out) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm512_cvtsepi32_epi8(__m512i(values)));
}

inline Ints dot_step(Ints sums, Words codes, Ints activations) {
  // With the intrinsic, GCC 12 copies each sum to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(activations));
  return sums;
}

inline Ints dot_finish(Ints sums, int16_t factor) { return sums * factor; }

#include "backend/cpu/kernel_table.inl"
// Then what builds on it.
#include "backend/cpu/amx_unit.inl"

}  // namespace

constinit const Kernels kAvx512Kernels = make_kernels("avx512");
constinit const Kernels kAmxKernels = make_kernels<AmxUnit>("amx");

}  // namespace sluice::cpu
