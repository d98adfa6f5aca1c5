// A run's integer dot products, and their way into a float sum. The integers are exact and each lane adds its row's
// runs in column order, so a result depends neither on the tile nor on the instruction set.

// Which bits of a value one round of dot steps multiplies.
enum class Part { kWhole, kLowNibble, kHighNibble };

template <Part kPart, int kFirst, int kEnd, class Codes, int kInputs, int kVectors>
[[gnu::always_inline]] inline void dot_part(Codes codes, const int8_t* const (&inputs)[kInputs],
                                            Ints (&dots)[kInputs][kVectors]) {
  // Each bit past the fourth halves the steps that narrow sums can hold.
  constexpr int kNarrowRoom = kPart != Part::kWhole || Codes::kValueBits <= 4 ? 8 : 128 >> Codes::kValueBits;
  constexpr int kStop = kDotSumsAreNarrow && kFirst + kNarrowRoom < kEnd ? kFirst + kNarrowRoom : kEnd;
  constexpr bool kSumsApart = kDotSumsAreNarrow || kPart == Part::kHighNibble;
  Ints apart[kInputs][kVectors] = {};
  auto& sums = kSumsApart ? apart : dots;
#pragma GCC unroll 16
  for (int quad = kFirst; quad < kStop; ++quad) {
    Words values[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      values[v] = codes.quad(quad, v);
      if (kPart != Part::kWhole) values[v] = (kPart == Part::kHighNibble ? values[v] >> 4 : values[v]) & 0x0F0F0F0F;
    }
#pragma GCC unroll 8
    for (int i = 0; i < kInputs; ++i) {
      const Ints four = load<int32_t>(inputs[i] + 4 * (quad - kFirst)) + Ints{};
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[i][v] = dot_step(sums[i][v], values[v], four);
    }
  }
  const int8_t* rest[kInputs];
#pragma GCC unroll 8
  for (int i = 0; i < kInputs; ++i) {
    rest[i] = inputs[i] + 4 * (kStop - kFirst);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      if (kSumsApart) dots[i][v] += dot_finish(apart[i][v], kPart == Part::kHighNibble ? 16 : 1);
    }
  }
  if constexpr (kStop < kEnd) dot_part<kPart, kStop, kEnd>(codes, rest, dots);
}

// Adds the products of the quads from kFirst to kEnd. `inputs` point at the activations for kFirst.
template <int kFirst, int kEnd, class Codes, int kInputs, int kVectors>
[[gnu::always_inline]] inline void dot_quads(Codes codes, const int8_t* const (&inputs)[kInputs],
                                             Ints (&dots)[kInputs][kVectors]) {
  if constexpr (Codes::kValueBits < 8 || kDotTakesWholeBytes) {
    dot_part<Part::kWhole, kFirst, kEnd>(codes, inputs, dots);
  } else {
    dot_part<Part::kLowNibble, kFirst, kEnd>(codes, inputs, dots);
    dot_part<Part::kHighNibble, kFirst, kEnd>(codes, inputs, dots);
  }
}

// The digit that a precision ends with.
template <Precision kPrecision>
[[gnu::always_inline]] inline const Digits& last_digits(const ActivationBlock& block) {
  return kPrecision == Precision::kFine ? block.low : block.high;
}

template <Precision kPrecision>
[[gnu::always_inline]] inline const Digits& last_digits(const ProductRow& row, unsigned column) {
  return last_digits<kPrecision>(row.blocks[column / kBlockColumns]);
}

[[gnu::always_inline]] inline Floats add_scaled_dots(Floats sum, Ints dots, Scaling scaling, float input_scale,
                                                     float input_sum) {
  return multiply_add(__builtin_convertvector(dots, Floats), scaling.scale * input_scale,
                      multiply_add(scaling.bias, splat(input_sum), sum));
}

template <int kRunColumns>
[[gnu::always_inline]] inline Floats add_run(Floats sum, Ints dots, Scaling scaling, const Digits& input,
                                             unsigned column) {
  const unsigned part = column % kBlockColumns / kRunColumns;
  const float input_sum = kRunColumns == 16   ? input.quarter_sums[part]
                          : kRunColumns == 32 ? input.half_sums[part]
                                              : input.sum;
  return add_scaled_dots(sum, dots, scaling, input.scale, input_sum);
}

template <int kVectors>
inline void store_sums(const Floats (&sums)[kVectors], float* out, Write write) {
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v, out += kLanes)
    store(out, write == Write::kAdd ? load<Floats>(out) + sums[v] : sums[v]);
}
