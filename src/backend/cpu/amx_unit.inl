// Wide tiles on Intel's matrix unit. One instruction multiplies 16 tokens by a panel over a run of 64 columns, and
// gives the same integers as the vector unit. Registers 0 to 3 hold the products, 4 the tokens, 5 to 7 the panels.

class AmxUnit {
 public:
  static constexpr int kTokens = 16;

  explicit AmxUnit(const Product& product)
      : is_used_(product.count >= kTokens / 2 && product.matrix.format.group >= kBlockColumns) {
    static constexpr Shapes kShapes;
    if (is_used_) asm volatile("ldtilecfg %0" ::"m"(kShapes));
  }
  AmxUnit(const AmxUnit&) = delete;
  AmxUnit& operator=(const AmxUnit&) = delete;
  // Registers in use would be saved at every context switch.
  ~AmxUnit() {
    if (is_used_) asm volatile("tilerelease");
  }

  template <int kValueBits, int kRunColumns, Precision kPrecision>
  void run(const Chunk& chunk, const ProductRow* rows, int count, WideSums* sums, Lookahead& ahead) const {
    if (!is_used_) return VectorUnit::run<kValueBits, kRunColumns, kPrecision>(chunk, rows, count, sums, ahead);
    for (int first = 0; first < count; first += kTokens) {
      run_tile<kPrecision>(chunk, rows + first, count - first < kTokens ? count - first : kTokens, sums + first, ahead);
    }
  }

 private:
  struct alignas(64) Shapes {
    uint8_t palette = 1;
    uint8_t reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  };

  using Dots = Ints[kTokens][kWideVectors];
  static_assert(kWideVectors == 4 && kVectorBytes == 64);
  static constexpr size_t kStride = kWideVectors * sizeof(Ints);

  template <int kPanel>
  [[gnu::always_inline]] static void multiply_panel(const Words (*quads)[kWideVectors]) {
    asm volatile(
        "tilezero %%tmm%c2\n"
        "tileloadd (%0,%1,1), %%tmm%c3\n"
        "tdpbsud %%tmm%c3, %%tmm4, %%tmm%c2" ::"r"(quads[0] + kPanel),
        "r"(kStride), "i"(kPanel), "i"(5 + kPanel % 3)
        : "memory");
  }

  template <int kPanel>
  [[gnu::always_inline]] static void store_panel(Dots& dots) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(dots[0] + kPanel), "r"(kStride), "i"(kPanel) : "memory");
  }

  static void multiply_run(const Ints (&inputs)[kTokens], const Words (*quads)[kWideVectors], Dots& dots) {
    asm volatile("tileloadd (%0,%1,1), %%tmm4" ::"r"(inputs), "r"(sizeof(Ints)) : "memory");
    multiply_panel<0>(quads), multiply_panel<1>(quads), multiply_panel<2>(quads), multiply_panel<3>(quads);
    store_panel<0>(dots), store_panel<1>(dots), store_panel<2>(dots), store_panel<3>(dots);
  }

  template <Precision kPrecision>
  static void run_tile(const Chunk& chunk, const ProductRow* rows, int count, WideSums* sums, Lookahead& ahead) {
    constexpr int kDigits = kPrecision == Precision::kFine ? 2 : 1;
    const unsigned runs = chunk.columns / kBlockColumns;
    // A register is loaded from evenly spaced rows, and an expert's tokens lie anywhere.
    Ints inputs[kChunkColumns / kBlockColumns][kDigits][kTokens];
    for (int token = 0; token < kTokens; ++token) {
      const ActivationBlock* blocks = rows[token < count ? token : 0].blocks + chunk.first_column / kBlockColumns;
      for (unsigned run = 0; run < runs; ++run) {
        inputs[run][0][token] = load<Ints>(blocks[run].high.codes);
        if constexpr (kDigits == 2) inputs[run][1][token] = load<Ints>(blocks[run].low.codes);
      }
    }
    // The matrix unit works a run ahead of the vector unit.
    Dots dots[2][kDigits];
    for (unsigned next = 0; next <= runs; ++next) {
      for (int digit = 0; next < runs && digit < kDigits; ++digit) {
        multiply_run(inputs[next][digit], chunk.codes + next * kBlockColumns / 4, dots[next % 2][digit]);
      }
      if (next == 0) continue;
      ahead.step();
      const unsigned run = next - 1;
      const unsigned column = chunk.first_column + run * kBlockColumns;
      for (int token = 0; token < count; ++token) {
        const Digits& input = last_digits<kPrecision>(rows[token], column);
#pragma GCC unroll 4
        for (int v = 0; v < kWideVectors; ++v) {
          Ints whole = dots[run % 2][0][token][v];
          if constexpr (kDigits == 2) whole = whole * kLowDigitSteps + dots[run % 2][1][token][v];
          sums[token][v] = add_run<kBlockColumns>(sums[token][v], whole, chunk.scalings[run][v], input, column);
        }
      }
    }
  }

  bool is_used_;
};
