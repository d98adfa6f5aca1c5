// Products that read panels as they lie, for a few tokens, as fast as memory delivers.

// With a codebook a product waits for arithmetic, and more streams would only crowd L1.
constexpr int kCodebookStreams = 2;

template <class Codec, int kRunColumns, Precision kPrecision>
struct QuantizedTile {
  static constexpr int kDigits = kPrecision == Precision::kFine ? 2 : 1;
  static constexpr int kMostTokens = kDirectTokens;
  static constexpr int kStep = kRunColumns < kUnitColumns ? kUnitColumns : kRunColumns;
  static constexpr int kStepBytes = kStep / kUnitColumns * Codec::kUnitBytes;
  static constexpr bool kMayOpen = kServesSuperblocks<Codec, kRunColumns>;

  // The product's panels `first`, `first + spacing` and so on, side by side.
  template <int kTokens>
  static void run(const Product& product, int first, int spacing, const ProductRow* rows) {
    const Matrix& matrix = product.matrix;
    const int streams = (product.panels - first + spacing - 1) / spacing;
    const size_t stream_bytes = spacing * matrix.panel_bytes;
    const int8_t* table = table_of(matrix.format);
    const unsigned block_mask = (1U << matrix.block_shift) - 1;
    const std::byte* header = matrix.data + (product.first_panel + first) * matrix.panel_bytes - matrix.block_bytes;
    const std::byte* lines = nullptr;
    const int ahead = product.pattern.prefetch_bytes;
    Floats sums[kMostStreams][kTokens][kPanelVectors] = {};
    const OpenSuperblock open = kMayOpen ? opener_of(matrix.format.scheme) : nullptr;
    const bool expands = Codec::kHasTable && has_codebook(matrix.format.scheme);
    const size_t lines_apart = expands ? sizeof(PlainCodes) : stream_bytes;
    BlockScalings scalings[kMostStreams][kMayOpen ? kSubscaledColumns / kRunColumns : 1];
    PlainCodes expanded[kCodebookStreams];
    for (unsigned column = 0; column < static_cast<unsigned>(matrix.columns); column += kStep, lines += kStepBytes) {
      if ((column & block_mask) == 0) {
        header += matrix.block_bytes;
        lines = expands ? reinterpret_cast<const std::byte*>(expanded) : header + matrix.header_bytes;
        for (int stream = 0; open && stream < streams; ++stream) {
          const std::byte* block = header + stream * stream_bytes;
          if (!expands) prefetch_range(block + ahead, matrix.header_bytes);
          open(block, scalings[stream], expanded[stream % kCodebookStreams]);
        }
      }
      for (int stream = 0; stream < streams; ++stream) {
        const size_t offset = stream * lines_apart;
        // With a codebook, each step asks for its share of the next block. All of it at once would stall the core.
        const std::byte* wanted = expands ? header + stream * stream_bytes + matrix.block_bytes +
                                                (column & block_mask) * matrix.block_bytes / kSubscaledColumns
                                          : lines + offset + ahead;
#pragma GCC unroll 17
        for (int line = 0; line <= kStepBytes; line += kLineBytes) __builtin_prefetch(wanted + line);
        const Codec codes{lines + offset, table};
        const BlockScalings* opened = open ? scalings[stream] : nullptr;
        add<0>(matrix, header + offset, opened, codes, column, rows, sums[stream]);
        if constexpr (kRunColumns == 16)
          add<4>(matrix, header + offset, opened, codes, column + 16, rows, sums[stream]);
      }
    }
    for (int stream = 0; stream < streams; ++stream) {
      for (int token = 0; token < kTokens; ++token) {
        store_sums(sums[stream][token], rows[token].out + (first + stream * spacing) * kPanelRows, product.write);
      }
    }
  }

  template <int kFirstQuad, int kTokens>
  [[gnu::always_inline]] static void add(const Matrix& matrix, const std::byte* header, const BlockScalings* opened,
                                         Codec codes, unsigned column, const ProductRow* rows,
                                         Floats (&sums)[kTokens][kPanelVectors]) {
    const int8_t* inputs[kDigits * kTokens];
#pragma GCC unroll 8
    for (int i = 0; i < kDigits * kTokens; ++i) {
      const ActivationBlock& block = rows[i / kDigits].blocks[column / kBlockColumns];
      inputs[i] = (i % kDigits ? block.low : block.high).codes + (kRunColumns == 64 ? 0 : column % kBlockColumns);
    }
    Ints dots[kDigits * kTokens][kPanelVectors] = {};
    dot_quads<kFirstQuad, kFirstQuad + kRunColumns / 4>(codes, inputs, dots);
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      const Scaling scaling = opened ? opened[column % kSubscaledColumns / kRunColumns][v]
                                     : load_scaling<Codec, kRunColumns>(matrix, header, column, v);
#pragma GCC unroll 8
      for (int token = 0; token < kTokens; ++token) {
        Ints whole = dots[kDigits * token][v];
        if constexpr (kDigits == 2) whole = whole * kLowDigitSteps + dots[2 * token + 1][v];
        sums[token][v] =
            add_run<kRunColumns>(sums[token][v], whole, scaling, last_digits<kPrecision>(rows[token], column), column);
      }
    }
  }
};

template <FloatType kType>
struct FloatTile {
  static constexpr int kMostTokens = kTileTokens;

  template <int kTokens>
  static void run(const Product& product, int first, int spacing, const ProductRow* rows) {
    const Matrix& matrix = product.matrix;
    for (int panel = first; panel < product.panels; panel += spacing) {
      run_panel<kTokens>(matrix, matrix.data + (product.first_panel + panel) * matrix.panel_bytes, rows,
                         panel * kPanelRows, product.write, 3 * product.pattern.prefetch_bytes);
    }
  }

  template <int kTokens>
  static void run_panel(const Matrix& matrix, const std::byte* line, const ProductRow* rows, int out_column,
                        Write write, int ahead) {
    constexpr int kLineColumns = kType == FloatType::kF32 ? 1 : 2;
    Floats sums[kTokens][kPanelVectors] = {};
    for (int column = 0; column < matrix.columns; column += kLineColumns, line += kLineBytes) {
      __builtin_prefetch(line + ahead);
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
#pragma GCC unroll 8
    for (int token = 0; token < kTokens; ++token) store_sums(sums[token], rows[token].out + out_column, write);
  }
};

template <class Tile, int kTokens = Tile::kMostTokens>
inline void run_tiles(const Product& product, int first, int spacing, const ProductRow* rows, int count) {
  for (; count >= kTokens; count -= kTokens, rows += kTokens)
    Tile::template run<kTokens>(product, first, spacing, rows);
  if constexpr (kTokens > 1) run_tiles<Tile, kTokens / 2>(product, first, spacing, rows, count);
}

// From the product's panel `first` on. Each stream goes through successive panels.
template <class Tile>
inline void multiply_directly(const Product& product, int first = 0) {
  const int streams = has_codebook(product.matrix.format.scheme) ? kCodebookStreams : product.pattern.streams;
  const int spacing = (product.panels - first + streams - 1) / streams;
  for (int i = 0; i < spacing; ++i) run_tiles<Tile>(product, first + i, spacing, product.rows, product.count);
}

inline float read_through(const std::byte* lines, size_t bytes, ReadPattern pattern) {
  const size_t stream_bytes = bytes / kLineBytes / pattern.streams * kLineBytes;
  Words seen{};
  for (const std::byte* line = lines; line < lines + stream_bytes; line += kLineBytes) {
    for (int stream = 0; stream < pattern.streams; ++stream) {
      __builtin_prefetch(line + stream * stream_bytes + pattern.prefetch_bytes);
      seen |= load<Words>(line + stream * stream_bytes);
    }
  }
  return lane_max(Floats(seen));
}
