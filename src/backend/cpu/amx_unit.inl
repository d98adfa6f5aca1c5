// Wide tiles on Intel's matrix unit. One instruction multiplies 16 tokens by a panel over a run of 64 columns, and
// gives the same integers as the vector unit.

class AmxUnit {
 public:
  static constexpr int kTokens = 16;
  static constexpr bool kFillsItsTiles = true;
  // A tile costs the same for any number of tokens, and with fewer than these the vector unit is faster.
  static constexpr int kFewestTokens = 14;
  static constexpr int kStepsPerRun = kWideVectors;

  explicit AmxUnit(const Product& product) : columns_(product.matrix.columns) {
    static constexpr Shapes kShapes;
    asm volatile("ldtilecfg %0" ::"m"(kShapes));
  }
  AmxUnit(const AmxUnit&) = delete;
  AmxUnit& operator=(const AmxUnit&) = delete;
  // Registers in use would be saved at every context switch.
  ~AmxUnit() { asm volatile("tilerelease"); }

  template <int kValueBits, int kRunColumns, Precision kPrecision>
  void run(const Chunk& chunk, const ProductRow* rows, int count, WideSums* sums, Lookahead& ahead) {
    if (chunk.columns < kChunkColumns) {
      return VectorUnit::run<kValueBits, kRunColumns, kPrecision>(chunk, rows, count, sums, ahead);
    }
    for (int token = 0; tiles_done_ == 0 && token < kTokens; ++token) {
      gather<kPrecision>({rows, count, 0}, token, inputs_[0]);
    }
    const unsigned end = chunk.first_column + kChunkColumns;
    const Source next_chunk{rows, count, end + kChunkColumns <= columns_ ? end : 0};
    for (; count > 0; count -= kTokens, rows += kTokens, sums += kTokens, ++tiles_done_) {
      for (int token = 0; chunk.out_column >= 0 && token < kTokens && token < count; ++token) {
        prefetch_output(chunk, rows[token]);
      }
      const Source next = count > kTokens ? Source{rows + kTokens, count - kTokens, chunk.first_column} : next_chunk;
      run_tile<kPrecision>(chunk, inputs_[tiles_done_ % 2], sums, next, inputs_[(tiles_done_ + 1) % 2], ahead);
    }
  }

 private:
  static constexpr int kRuns = kChunkColumns / kBlockColumns;
  static constexpr int kSteps = kRuns * kWideVectors;
  static_assert(kSteps == kTokens && kVectorBytes == 64 && kMostProductRows % kTokens == 0);

  struct alignas(64) Shapes {
    uint8_t palette = 1;
    uint8_t reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  };

  using Tile = Ints[kTokens];

  // A register is loaded from evenly spaced rows, and an expert's tokens lie anywhere. So they are copied.
  struct Inputs {
    Tile digits[2][kRuns];
    struct {
      float scale, sum;
    } scalars[kRuns][kTokens];
  };

  struct Source {
    const ProductRow* rows;
    int count;
    unsigned column;
  };

  template <Precision kPrecision>
  [[gnu::always_inline]] static void gather(Source source, int token, Inputs& inputs) {
    const ActivationBlock* blocks =
        source.rows[token < source.count ? token : 0].blocks + source.column / kBlockColumns;
#pragma GCC unroll 4
    for (int run = 0; run < kRuns; ++run) {
      inputs.digits[0][run][token] = load<Ints>(blocks[run].high.codes);
      if (kPrecision == Precision::kFine) inputs.digits[1][run][token] = load<Ints>(blocks[run].low.codes);
      const Digits& last = last_digits<kPrecision>(blocks[run]);
      inputs.scalars[run][token] = {last.scale, last.sum};
    }
  }

  template <int kRegister, class Rows>
  [[gnu::always_inline]] static void load_tile(const Rows& owner, const void* first, size_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(first), "r"(stride), "i"(kRegister), "m"(owner));
  }

  template <int kRegister>
  [[gnu::always_inline]] static void store_tile(Tile& tile) {
    asm volatile("tilestored %%tmm%c3, (%1,%2,1)" : "=m"(tile) : "r"(tile), "r"(sizeof(Ints)), "i"(kRegister));
  }

  template <int kDots, int kInput, int kPanel>
  [[gnu::always_inline]] static void multiply_tiles(const Tile& input) {
    load_tile<kInput>(input, input, sizeof(Ints));
    asm volatile("tilezero %%tmm%c0\ntdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kDots), "i"(kInput), "i"(kPanel));
  }

  // A step is one run of one panel. Registers are not renamed, so even and odd steps each have four of their own.
  template <int kParity, int kDigits>
  [[gnu::always_inline]] static void start_step(const Chunk& chunk, const Inputs& inputs, int step) {
    constexpr int kFirst = 4 * kParity, kInput = kFirst + 2, kPanel = kFirst + 3;
    const int run = step % kRuns;
    load_tile<kPanel>(chunk.codes, chunk.codes[run * kBlockColumns / 4] + step / kRuns, sizeof chunk.codes[0]);
    multiply_tiles<kFirst, kInput, kPanel>(inputs.digits[0][run]);
    if constexpr (kDigits == 2) multiply_tiles<kFirst + 1, kInput, kPanel>(inputs.digits[1][run]);
  }

  template <int kParity, int kDigits>
  [[gnu::always_inline]] static void store_step(Tile (&dots)[kDigits]) {
    store_tile<4 * kParity>(dots[0]);
    if constexpr (kDigits == 2) store_tile<4 * kParity + 1>(dots[1]);
  }

  template <int kParity, int kDigits>
  [[gnu::always_inline]] static void work_ahead(const Chunk& chunk, const Inputs& inputs, int step,
                                                Tile (&next_dots)[kDigits]) {
    if (step + 2 < kSteps) start_step<kParity, kDigits>(chunk, inputs, step + 2);
    if (step + 1 < kSteps) store_step<1 - kParity>(next_dots);
  }

  // While a step's products are scaled and added, the next step's are stored, the one after that is multiplied,
  // and a token of the next tile is gathered.
  template <Precision kPrecision>
  [[gnu::noinline]] static void run_tile(const Chunk& chunk, const Inputs& inputs, WideSums* sums, Source next,
                                         Inputs& next_inputs, Lookahead& lookahead) {
    constexpr int kDigits = kPrecision == Precision::kFine ? 2 : 1;
    Lookahead ahead = lookahead;
    Tile dots[2][kDigits];
    start_step<0, kDigits>(chunk, inputs, 0);
    start_step<1, kDigits>(chunk, inputs, 1);
    store_step<0>(dots[0]);
    for (int v = 0; v < kWideVectors; ++v) {
      Floats own[kTokens];
#pragma GCC unroll 4
      for (int run = 0; run < kRuns; ++run) {
        const int step = v * kRuns + run;
        if (run % 2 == 0) {
          work_ahead<0>(chunk, inputs, step, dots[1]);
        } else {
          work_ahead<1>(chunk, inputs, step, dots[0]);
        }
        ahead.step();
        gather<kPrecision>(next, step, next_inputs);
        const Scaling scaling = chunk.scalings[run][v];
#pragma GCC unroll 16
        for (int token = 0; token < kTokens; ++token) {
          Ints whole = dots[run % 2][0][token];
          if constexpr (kDigits == 2) whole = whole * kLowDigitSteps + dots[run % 2][1][token];
          const auto& input = inputs.scalars[run][token];
          own[token] = add_scaled_dots(run == 0 ? sums[token][v] : own[token], whole, scaling, input.scale, input.sum);
          if (run == kRuns - 1) sums[token][v] = own[token];
        }
      }
    }
    lookahead = ahead;
  }

  Inputs inputs_[2];
  unsigned columns_;
  unsigned tiles_done_ = 0;
};
