// `sums` are those of each quarter's whole numbers.
inline void describe_digits(const float (&sums)[4], float scale, Digits& digits) {
  digits.scale = scale;
  for (int quarter = 0; quarter < 4; ++quarter) digits.quarter_sums[quarter] = sums[quarter] * scale;
  digits.half_sums[0] = (sums[0] + sums[1]) * scale;
  digits.half_sums[1] = (sums[2] + sums[3]) * scale;
  digits.sum = (sums[0] + sums[1] + sums[2] + sums[3]) * scale;
}

template <Precision kPrecision>
inline void quantize_block(const float* values, ActivationBlock& block) {
  Floats magnitudes{};
#pragma GCC unroll 4
  for (int at = 0; at < kBlockColumns; at += kLanes) {
    magnitudes = larger(magnitudes, Floats(load<Words>(values + at) & 0x7FFFFFFF));
  }
  const float largest = lane_max(magnitudes);
  const float inverse = largest > 1e-30F ? 127 / largest : 0;
  float high_sums[4], whole_sums[4];
#pragma GCC unroll 4
  for (int quarter = 0; quarter < 4; ++quarter) {
    Floats high_sum{}, whole_sum{};
    for (int at = quarter * kBlockColumns / 4; at < (quarter + 1) * kBlockColumns / 4; at += kLanes) {
      const Floats exact = load<Floats>(values + at) * inverse;
      store_bytes(rounded_integer(exact + kRounder), block.high.codes + at);
      const Floats high = exact + kRounder - kRounder;
      high_sum += high;
      if constexpr (kPrecision == Precision::kFine) {
        const Floats low = (exact - high) * kLowDigitSteps + kRounder;
        store_bytes(rounded_integer(low), block.low.codes + at);
        whole_sum += high * kLowDigitSteps + (low - kRounder);
      }
    }
    high_sums[quarter] = lane_sum(high_sum);
    if constexpr (kPrecision == Precision::kFine) whole_sums[quarter] = lane_sum(whole_sum);
  }
  describe_digits(high_sums, largest / 127, block.high);
  if constexpr (kPrecision == Precision::kFine)
    describe_digits(whole_sums, largest / (127 * kLowDigitSteps), block.low);
}

inline void quantize(const float* values, int count, Precision precision, ActivationBlock* blocks) {
  const auto round_block =
      precision == Precision::kFine ? quantize_block<Precision::kFine> : quantize_block<Precision::kCoarse>;
  for (; count >= kBlockColumns; count -= kBlockColumns, values += kBlockColumns) round_block(values, *blocks++);
  if (count == 0) return;
  float padded[kBlockColumns] = {};
  __builtin_memcpy(padded, values, count * sizeof(float));
  round_block(padded, *blocks);
}

inline float dot(const float* first, const float* second, int count) {
  WideSum sum;
  int at = 0;
  for_each_vector(count, [&](auto get, auto) {
    sum.part(at) = multiply_add(get(first), get(second), sum.part(at));
    at += kLanes;
  });
  return sum.total();
}

inline float sum_of_squares(const float* values, int count) { return dot(values, values, count); }

inline void scale(const float* values, float factor, const float* gains, int count, float* out) {
  if (gains) {
    for_each_vector(count, [&](auto get, auto put) { put(out, get(values) * factor * get(gains)); });
  } else {
    for_each_vector(count, [&](auto get, auto put) { put(out, get(values) * factor); });
  }
}

inline void add_scaled(const float* values, float factor, int count, float* sum) {
  for_each_vector(count, [&](auto get, auto put) { put(sum, multiply_add(get(values), splat(factor), get(sum))); });
}

inline void gate_silu(const float* values, const float* gates, int count, float* out) {
  for_each_vector(count, [&](auto get, auto put) { put(out, get(gates) * sigmoid(get(gates)) * get(values)); });
}

inline void gate_sigmoid(const float* values, const float* gates, int count, float* out) {
  for_each_vector(count, [&](auto get, auto put) { put(out, sigmoid(get(gates)) * get(values)); });
}

inline void add_gated(const float* values, const float* gates, int count, float* sum) {
  for_each_vector(count,
                  [&](auto get, auto put) { put(sum, multiply_add(sigmoid(get(gates)), get(values), get(sum))); });
}

inline void silu(const float* values, int count, float* out) {
  for_each_vector(count, [&](auto get, auto put) { put(out, get(values) * sigmoid(get(values))); });
}

inline void convolve(const float* const* inputs, const float* weights, int weight_stride, int taps, int count,
                     float* out) {
  for_each_vector(count, [&](auto get, auto put) {
    Floats sum{};
    for (int tap = 0; tap < taps; ++tap) sum = multiply_add(get(inputs[tap]), get(weights + tap * weight_stride), sum);
    put(out, sum * sigmoid(sum));
  });
}

inline Tally tally_from(const float* values, int count, float least) {
  constexpr int kChains = 4;  // Of additions, which hide each other's latency.
  WideSum sums[kChains];
  Ints counts{};
  const auto add = [&](Floats some, Floats& sum) {
    const Ints reaches = ~(some < least);  // A NaN spoils the sum, and so is noticed.
    sum += Floats(Ints(some) & reaches);
    counts -= reaches;
  };
  for (; count >= kChains * kPanelRows; count -= kChains * kPanelRows, values += kChains * kPanelRows) {
#pragma GCC unroll 16
    for (int at = 0; at < kChains * kPanelRows; at += kLanes)
      add(load<Floats>(values + at), sums[at / kPanelRows].part(at));
  }
  WideSum all;
#pragma GCC unroll 16
  for (int at = 0; at < kChains * kPanelRows; at += kLanes) all.part(at) += sums[at / kPanelRows].part(at);
  int at = 0;
  for_each_vector(count, [&](auto get, auto) { add(get(values), all.part(at)), at += kLanes; });
  return {all.total(), static_cast<int>(lane_sum(__builtin_convertvector(counts, Floats)))};
}

inline void weigh_logits(const float* logits, int count, float peak, float factor, float* weights) {
  for_each_vector(count, [&](auto get, auto put) { put(weights, exponential((get(logits) - peak) * factor)); });
}
