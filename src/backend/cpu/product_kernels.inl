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

// Which bits of a byte one round of dot steps multiplies.
enum class Part { kBothNibbles, kLowNibbles, kHighNibbles, kBytes };

// Adds the integer products of 32 columns to `dots`.
template <Part kPart, int kTokens>
[[gnu::always_inline]] inline void dot_32_columns(const std::byte* lines, const ProductRow* rows, size_t codes_at,
                                                  Ints (&dots)[kTokens][kPanelVectors]) {
  Ints sums[kTokens][kPanelVectors] = {};
#pragma GCC unroll 8
  for (int step = 0; step < 8; ++step) {
    const std::byte* line = lines + (kPart == Part::kBothNibbles ? step / 2 : step) * kLineBytes;
    const bool high = kPart == Part::kHighNibbles || (kPart == Part::kBothNibbles && step % 2 == 1);
    if (!high) __builtin_prefetch(line + kPrefetchBytes);
    Words codes[kPanelVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      codes[v] = load<Words>(line + v * kVectorBytes);
      if (kPart != Part::kBytes) codes[v] = (high ? codes[v] >> 4 : codes[v]) & 0x0F0F0F0F;
    }
#pragma GCC unroll 8
    for (int token = 0; token < kTokens; ++token) {
      const Ints four =
          load<int32_t>(reinterpret_cast<const std::byte*>(rows[token].blocks) + codes_at + 4 * step) + Ints{};
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) sums[token][v] = dot_step(sums[token][v], codes[v], four);
    }
  }
#pragma GCC unroll 8
  for (int token = 0; token < kTokens; ++token) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v)
      dots[token][v] += dot_finish(sums[token][v], kPart == Part::kHighNibbles ? 16 : 1);
  }
}

// kStep columns share both a weight scale and an activation scale.
template <int kBits, int kStep>
struct QuantizedTile {
  template <int kTokens>
  static void run(const Matrix& matrix, const std::byte* panel, const ProductRow* rows, int out_column, Write write) {
    Floats sums[kTokens][kPanelVectors] = {};
    const std::byte* scales = nullptr;
    const int group_mask = matrix.format.group - 1;
    for (int column = 0; column < matrix.columns; column += kStep) {
      if ((column & group_mask) == 0) {
        scales = panel;
        __builtin_prefetch(scales + kPrefetchBytes);
        panel += 2 * matrix.scale_bytes;
      }
      const size_t block = static_cast<unsigned>(column) / kBlockColumns;
      const size_t half = kStep == 32 ? static_cast<unsigned>(column) / 32 % 2 : 0;
      Ints dots[kTokens][kPanelVectors] = {};
#pragma GCC unroll 2
      for (int done = 0; done < kStep; done += 32, panel += kBits * kLineBytes) {
        const size_t codes_at = block * sizeof(ActivationBlock) + 32 * half + done;
        if constexpr (kBits == 4) {
          dot_32_columns<Part::kBothNibbles>(panel, rows, codes_at, dots);
        } else if constexpr (kDotTakesWholeBytes) {
          dot_32_columns<Part::kBytes>(panel, rows, codes_at, dots);
        } else {
          dot_32_columns<Part::kLowNibbles>(panel, rows, codes_at, dots);
          dot_32_columns<Part::kHighNibbles>(panel, rows, codes_at, dots);
        }
      }
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        const Floats scale = load_scales(matrix.format.type, scales, v);
        const Floats bias = load_scales(matrix.format.type, scales + matrix.scale_bytes, v);
#pragma GCC unroll 8
        for (int token = 0; token < kTokens; ++token) {
          const ActivationBlock& input = rows[token].blocks[block];
          const Floats biased =
              multiply_add(bias, splat(kStep == 32 ? input.half_sums[half] : input.sum), sums[token][v]);
          sums[token][v] = multiply_add(__builtin_convertvector(dots[token][v], Floats), scale * input.scale, biased);
        }
      }
    }
    store_tile(sums, rows, out_column, write);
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

inline auto choose_panel_kernel(Format format) {
  if (format.bits == 4)
    return format.group == 32 ? multiply_panel<QuantizedTile<4, 32>> : multiply_panel<QuantizedTile<4, 64>>;
  if (format.bits == 8)
    return format.group == 32 ? multiply_panel<QuantizedTile<8, 32>> : multiply_panel<QuantizedTile<8, 64>>;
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
