// Plain C++ for any CPU. The compiler maps the short vectors to whatever the baseline has.

#include <array>

#include "backend/cpu/kernels.h"
#include "formats/layout/codebooks.h"
#include "formats/layout/floats.h"

namespace sluice::cpu {
namespace {

constexpr int kLanes = 4;
constexpr int kTileTokens = 1;
// Without a dot product instruction, widening is a small part of even one token's work.
constexpr int kDirectTokens = 1, kFewestWideTokens = 1;
constexpr int kWidePanels = 1, kWideTokens = 1;
constexpr bool kDotTakesWholeBytes = true, kDotSumsAreNarrow = false;

#include "backend/cpu/vector_types.inl"

inline Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

inline Floats load_halves(FloatType type, const std::byte* halves) {
  Floats values{};
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = load_float(type, halves, lane);
  return values;
}

inline Floats load_f16(const std::byte* halves) { return load_halves(FloatType::kF16, halves); }

inline Floats load_bf16(const std::byte* halves) { return load_halves(FloatType::kBF16, halves); }

inline void split_f16(Words words, Floats& low, Floats& high) {
  for (int lane = 0; lane < kLanes; ++lane) {
    low[lane] = from_f16(words[lane] & 0xFFFF);
    high[lane] = from_f16(words[lane] >> 16);
  }
}

inline Ints load_bytes(const std::byte* bytes) {
  return __builtin_convertvector(load<int8_t __attribute__((vector_size(kLanes)))>(bytes), Ints);
}

[[gnu::noinline]] inline Words look_up(const int8_t* table, Words codes) {
  auto bytes = std::bit_cast<std::array<uint8_t, kVectorBytes>>(codes);
  for (uint8_t& code : bytes) code = table[code];
  return std::bit_cast<Words>(bytes);
}

inline void store_bytes(Ints values, int8_t* out) {
  for (int lane = 0; lane < kLanes; ++lane) out[lane] = static_cast<int8_t>(values[lane]);
}

inline Ints dot_step(Ints sums, Words codes, Ints activations) {
  for (int shift = 0; shift < 32; shift += 8) {
    sums += Ints(codes >> shift & 0xFF) * (Ints(Words(activations) << (24 - shift)) >> 24);
  }
  return sums;
}

inline Ints dot_finish(Ints sums, int16_t factor) { return sums * factor; }

#include "backend/cpu/kernel_table.inl"

}  // namespace

constinit const Kernels kScalarKernels = make_kernels("scalar");

}  // namespace sluice::cpu
