// A tile is one panel times a few tokens. Each lane sums one row in column order, whatever the tile's size,
// so a token's result does not depend on its neighbours.

// The hardware prefetcher stops at page edges and starts slowly, so the stream of weights is asked for by hand.
constexpr int kPrefetchBytes = 2048;

inline Floats load_scales(FloatType type, const std::byte* scales, int vector) {
  if (type == FloatType::kBF16) return load_bf16(scales + vector * kVectorBytes / 2);
  return type == FloatType::kF16 ? load_f16(scales + vector * kVectorBytes / 2)
                                 : load<Floats>(scales + vector * kVectorBytes);
}

template <int kTokens>
inline void store_tile(const Floats (&sums)[kTokens][kPanelVectors], const ProductRow* rows, int column, Write write) {
  for (int token = 0; token < kTokens; ++token) {
    for (int v = 0; v < kPanelVectors; ++v) {
      float* out = rows[token].out + column + v * kLanes;
      store(out, write == Write::kAdd ? load<Floats>(out) + sums[token][v] : sums[token][v]);
    }
  }
}

// How a format's codes become unsigned bytes. A table's values are signed, so 128 is added to them.
template <int kCodeBits, bool kHasTable = false>
struct Codec {
  static constexpr int kBits = kCodeBits;
  static constexpr int kValueBits = kHasTable ? 8 : kBits;

  // Four columns of each row of vector `v`.
  [[gnu::always_inline]] static Words quad(const std::byte* lines, const int8_t* table, int index, int v) {
    constexpr int kLow = kLowPlaneBits<kBits>;
    constexpr int kHigh = kBits - kLow;
    const std::byte* words = lines + v * kVectorBytes;
    Words codes =
        load<Words>(words + index * kLow / 8 * kLineBytes) >> index * kLow % 8 & 0x01010101U * ((1U << kLow) - 1);
    if constexpr (kHigh > 0) {
      const auto high = load<Words>(words + (kLow + index * kHigh / 8) * kLineBytes);
      const int shift = kLow - index * kHigh % 8;
      codes |= (shift >= 0 ? high << shift : high >> -shift) & 0x01010101U * (((1U << kHigh) - 1) << kLow);
    }
    if constexpr (kHasTable) codes = look_up(table, codes) ^ 0x80808080;
    return codes;
  }
};

// Which bits of a value one round of dot steps multiplies.
enum class Part { kWhole, kLowNibble, kHighNibble };

// A run of columns that share both a weight scale and an activation scale.
struct Run {
  const std::byte* lines;  // Of its first unit.
  const int8_t* table;
  size_t codes_at;  // Of that unit's activations, in bytes from a row's first block.
};

template <class Codec, Part kPart, int kFirst, int kEnd, int kTokens>
[[gnu::always_inline]] inline void dot_quads(Run run, const ProductRow* rows, Ints (&dots)[kTokens][kPanelVectors]) {
  // Each bit past the fourth halves the steps that narrow sums can hold.
  constexpr int kRoom =
      kDotTakesWholeBytes || kPart != Part::kWhole || Codec::kValueBits <= 4 ? 8 : 128 >> Codec::kValueBits;
  constexpr int kStop = kFirst + kRoom < kEnd ? kFirst + kRoom : kEnd;
  Ints sums[kTokens][kPanelVectors] = {};
#pragma GCC unroll 8
  for (int quad = kFirst; quad < kStop; ++quad) {
    if (kPart != Part::kHighNibble && quad < Codec::kBits)
      __builtin_prefetch(run.lines + quad * kLineBytes + kPrefetchBytes);
    Words codes[kPanelVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      codes[v] = Codec::quad(run.lines, run.table, quad, v);
      if (kPart != Part::kWhole) codes[v] = (kPart == Part::kHighNibble ? codes[v] >> 4 : codes[v]) & 0x0F0F0F0F;
    }
#pragma GCC unroll 8
    for (int token = 0; token < kTokens; ++token) {
      const Ints four =
          load<int32_t>(reinterpret_cast<const std::byte*>(rows[token].blocks) + run.codes_at + 4 * quad) + Ints{};
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) sums[token][v] = dot_step(sums[token][v], codes[v], four);
    }
  }
#pragma GCC unroll 8
  for (int token = 0; token < kTokens; ++token) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v)
      dots[token][v] += dot_finish(sums[token][v], kPart == Part::kHighNibble ? 16 : 1);
  }
  if constexpr (kStop < kEnd) dot_quads<Codec, kPart, kStop, kEnd>(run, rows, dots);
}

template <class Codec, int kFirst, int kEnd, int kTokens>
[[gnu::always_inline]] inline void dot_unit(Run run, const ProductRow* rows, Ints (&dots)[kTokens][kPanelVectors]) {
  if constexpr (Codec::kValueBits < 8 || kDotTakesWholeBytes) {
    dot_quads<Codec, Part::kWhole, kFirst, kEnd>(run, rows, dots);
  } else {
    dot_quads<Codec, Part::kLowNibble, kFirst, kEnd>(run, rows, dots);
    dot_quads<Codec, Part::kHighNibble, kFirst, kEnd>(run, rows, dots);
  }
}

// weight = scale * value + bias, whatever the scheme.
struct Scaling {
  Floats scale;
  Floats bias;
};

// `group` counts within the block, and is 0 unless groups are 16 wide.
template <class Codec, int kRunColumns>
[[gnu::always_inline]] inline Scaling load_scaling(const Matrix& matrix, const std::byte* header, int group, int v) {
  constexpr bool kHasTable = Codec::kValueBits != Codec::kBits;
  const FloatType type = matrix.format.type;
  Floats scale = load_scales(type, header + (kHasTable ? group * matrix.scale_bytes : 0), v);
  if constexpr (kRunColumns == 16 && !kHasTable) {
    const Ints subscales =
        load_bytes(header + matrix.header_bytes + (group - kSubscaledColumns / 16) * kPanelRows + v * kLanes);
    if constexpr (Codec::kBits == 2) {
      return {
          scale * __builtin_convertvector(subscales & 15, Floats),
          load_scales(type, header + matrix.scale_bytes, v) * __builtin_convertvector(-(subscales >> 4 & 15), Floats)};
    }
    scale *= __builtin_convertvector(subscales, Floats);
  } else if (!kHasTable && matrix.format.scheme == Scheme::kAffine) {
    return {scale, load_scales(type, header + matrix.scale_bytes, v)};
  }
  return {scale, scale * -static_cast<float>(1 << (Codec::kValueBits - 1))};
}

template <class Codec, int kRunColumns>
struct QuantizedTile {
  static constexpr int kStep = kRunColumns < kUnitColumns ? kUnitColumns : kRunColumns;
  static constexpr int kUnitBytes = Codec::kBits * kLineBytes;

  template <int kTokens>
  static void run(const Matrix& matrix, const std::byte* panel, const ProductRow* rows, int out_column, Write write) {
    Floats sums[kTokens][kPanelVectors] = {};
    const int8_t* table = matrix.format.scheme == Scheme::kE2m1 ? kE2m1Values : kNonlinearValues;
    const std::byte* header = nullptr;
    const unsigned block_mask = (1U << matrix.block_shift) - 1;
    for (unsigned column = 0; column < static_cast<unsigned>(matrix.columns); column += kStep) {
      if ((column & block_mask) == 0) {
        header = panel;
        __builtin_prefetch(header + kPrefetchBytes);
        panel += matrix.header_bytes;
      }
      const Run run{
          panel, table,
          column / kBlockColumns * sizeof(ActivationBlock) + (kStep == kBlockColumns ? 0 : column % kBlockColumns)};
      panel += kStep / kUnitColumns * kUnitBytes;
      Ints dots[kTokens][kPanelVectors] = {};
      dot_unit<Codec, 0, (kRunColumns == 16 ? 4 : 8)>(run, rows, dots);
      if constexpr (kRunColumns == 64)
        dot_unit<Codec, 0, 8>({run.lines + kUnitBytes, table, run.codes_at + kUnitColumns}, rows, dots);
      add_run(matrix, header, column, rows, dots, sums);
      if constexpr (kRunColumns == 16) {
        Ints more_dots[kTokens][kPanelVectors] = {};
        dot_unit<Codec, 4, 8>(run, rows, more_dots);
        add_run(matrix, header, column + 16, rows, more_dots, sums);
      }
    }
    store_tile(sums, rows, out_column, write);
  }

  template <int kTokens>
  [[gnu::always_inline]] static void add_run(const Matrix& matrix, const std::byte* header, unsigned column,
                                             const ProductRow* rows, const Ints (&dots)[kTokens][kPanelVectors],
                                             Floats (&sums)[kTokens][kPanelVectors]) {
    const int group = kRunColumns == 16 ? static_cast<int>(column & ((1U << matrix.block_shift) - 1)) / 16 : 0;
    const unsigned part = column % kBlockColumns / kRunColumns;
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      const Scaling scaling = load_scaling<Codec, kRunColumns>(matrix, header, group, v);
#pragma GCC unroll 8
      for (int token = 0; token < kTokens; ++token) {
        const ActivationBlock& input = rows[token].blocks[column / kBlockColumns];
        const float sum = kRunColumns == 16   ? input.quarter_sums[part]
                          : kRunColumns == 32 ? input.half_sums[part]
                                              : input.sum;
        sums[token][v] = multiply_add(__builtin_convertvector(dots[token][v], Floats), scaling.scale * input.scale,
                                      multiply_add(scaling.bias, splat(sum), sums[token][v]));
      }
    }
  }
};

template <FloatType kType>
struct FloatTile {
  template <int kTokens>
  static void run(const Matrix& matrix, const std::byte* line, const ProductRow* rows, int out_column, Write write) {
    constexpr int kLineColumns = kType == FloatType::kF32 ? 1 : 2;
    Floats sums[kTokens][kPanelVectors] = {};
    for (int column = 0; column < matrix.columns; column += kLineColumns, line += kLineBytes) {
      __builtin_prefetch(line + kPrefetchBytes);
      const int next = column + 1 < matrix.columns ? column + 1 : column;  // An odd width ends in a zero weight.
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        const auto words = load<Words>(line + v * kVectorBytes);
        auto first = Floats(kType == FloatType::kBF16 ? words << 16 : words);
        auto second = Floats(words & 0xFFFF0000);
        if constexpr (kType == FloatType::kF16) split_f16(words, first, second);
#pragma GCC unroll 8
        for (int token = 0; token < kTokens; ++token) {
          sums[token][v] = multiply_add(first, splat(rows[token].values[column]), sums[token][v]);
          if (kLineColumns == 2) sums[token][v] = multiply_add(second, splat(rows[token].values[next]), sums[token][v]);
        }
      }
    }
    store_tile(sums, rows, out_column, write);
  }
};

template <class Tile, int kTokens = kTileTokens>
inline void multiply_panel(const Matrix& matrix, const std::byte* panel, const ProductRow* rows, int count,
                           int out_column, Write write) {
  for (; count >= kTokens; count -= kTokens, rows += kTokens) {
    Tile::template run<kTokens>(matrix, panel, rows, out_column, write);
  }
  if constexpr (kTokens > 1) multiply_panel<Tile, kTokens / 2>(matrix, panel, rows, count, out_column, write);
}

template <int kBits>
inline auto choose_by_group(int group) {
  if constexpr (kBits == 2 || kBits == 3 || kBits == 6) {
    if (group == 16) return multiply_panel<QuantizedTile<Codec<kBits>, 16>>;
  }
  return group == 32 ? multiply_panel<QuantizedTile<Codec<kBits>, 32>>
                     : multiply_panel<QuantizedTile<Codec<kBits>, 64>>;
}

inline auto choose_panel_kernel(Format format) {
  if (format.scheme == Scheme::kNonlinear || format.scheme == Scheme::kE2m1) {
    return format.group == 16 ? multiply_panel<QuantizedTile<Codec<4, true>, 16>>
                              : multiply_panel<QuantizedTile<Codec<4, true>, 32>>;
  }
  if (format.bits == 2) return choose_by_group<2>(format.group);
  if (format.bits == 3) return choose_by_group<3>(format.group);
  if (format.bits == 4) return choose_by_group<4>(format.group);
  if (format.bits == 5) return choose_by_group<5>(format.group);
  if (format.bits == 6) return choose_by_group<6>(format.group);
  if (format.bits == 8) return choose_by_group<8>(format.group);
  if (format.type == FloatType::kBF16) return multiply_panel<FloatTile<FloatType::kBF16>>;
  if (format.type == FloatType::kF16) return multiply_panel<FloatTile<FloatType::kF16>>;
  return multiply_panel<FloatTile<FloatType::kF32>>;
}

inline void multiply(const Matrix& matrix, int first_panel, int panels, const ProductRow* rows, int count,
                     Write write) {
  const auto kernel = choose_panel_kernel(matrix.format);
  for (int i = 0; i < panels; ++i) {
    kernel(matrix, matrix.data + (first_panel + i) * matrix.panel_bytes, rows, count, i * kPanelRows, write);
  }
}
