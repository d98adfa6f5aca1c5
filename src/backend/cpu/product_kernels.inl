// Picks the tiles for a format and a number of tokens. `Unit` computes the wide ones.

// Below kFewestWideTokens, widening costs more than it saves.
static_assert(kFewestWideTokens >= VectorUnit::kFewestTokens);

template <class Unit, class Codec, int kRunColumns, Precision kPrecision>
inline void multiply_in_precision(const Product& product) {
  // Shorter runs would fill only a part of the matrix unit.
  using Widest = std::conditional_t<kRunColumns == kBlockColumns, Unit, VectorUnit>;
  int done = 0;
  if (product.count >= kFewestWideTokens) {
    done = product.count >= Widest::kFewestTokens
               ? multiply_widely<Widest, Codec, kRunColumns, kPrecision>(product)
               : multiply_widely<VectorUnit, Codec, kRunColumns, kPrecision>(product);
  }
  if constexpr (kFewestWideTokens > 1 || kWidePanels > 1)
    multiply_directly<QuantizedTile<Codec, kRunColumns, kPrecision>>(product, done);
}

template <class Unit, class Codec, int kRunColumns>
inline void multiply_in_runs(const Product& product) {
  if (product.precision == Precision::kFine) {
    return multiply_in_precision<Unit, Codec, kRunColumns, Precision::kFine>(product);
  }
  multiply_in_precision<Unit, Codec, kRunColumns, Precision::kCoarse>(product);
}

template <class Unit, int kBits>
inline void multiply_codes(const Product& product) {
  const int group = product.matrix.format.group;
  if constexpr (kBits == 2 || kBits == 3 || kBits == 6) {
    if (group == 16) return multiply_in_runs<Unit, Codec<kBits>, 16>(product);
  }
  if (group == 32) return multiply_in_runs<Unit, Codec<kBits>, 32>(product);
  multiply_in_runs<Unit, Codec<kBits>, 64>(product);
}

template <class Unit, int kValueBits>
inline void multiply_by_table(const Product& product) {
  if (product.matrix.format.group == 16) return multiply_in_runs<Unit, Codec<4, kValueBits>, 16>(product);
  multiply_in_runs<Unit, Codec<4, kValueBits>, 32>(product);
}

template <class Unit>
inline void multiply(const Product& product) {
  const Format format = product.matrix.format;
  if (has_table(format.scheme)) {
    if (table_offset(format.scheme) == 128) return multiply_by_table<Unit, 8>(product);
    return multiply_by_table < Unit, kDotTakesWholeBytes ? 8 : 7 > (product);
  }
  if (format.bits == 2) return multiply_codes<Unit, 2>(product);
  if (format.bits == 3) return multiply_codes<Unit, 3>(product);
  if (format.bits == 4) return multiply_codes<Unit, 4>(product);
  if (format.bits == 5) return multiply_codes<Unit, 5>(product);
  if (format.bits == 6) return multiply_codes<Unit, 6>(product);
  if (format.bits == 8) return multiply_codes<Unit, 8>(product);
  if (format.type == FloatType::kBF16) return multiply_directly<FloatTile<FloatType::kBF16>>(product);
  if (format.type == FloatType::kF16) return multiply_directly<FloatTile<FloatType::kF16>>(product);
  multiply_directly<FloatTile<FloatType::kF32>>(product);
}
