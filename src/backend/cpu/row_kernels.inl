inline void quantize_block(const float* values, ActivationBlock& block) {
  Floats magnitudes{};
  for (int at = 0; at < kBlockColumns; at += kLanes) {
    magnitudes = larger(magnitudes, Floats(load<Words>(values + at) & 0x7FFFFFFF));
  }
  const float largest = lane_max(magnitudes);
  const float inverse = largest > 1e-30F ? 127 / largest : 0;
  block.scale = largest / 127;
  float sums[4];
  for (int quarter = 0; quarter < 4; ++quarter) {
    Floats sum{};
    for (int at = quarter * kBlockColumns / 4; at < (quarter + 1) * kBlockColumns / 4; at += kLanes) {
      const Floats shifted = load<Floats>(values + at) * inverse + kRounder;
      store_bytes(rounded_integer(shifted), block.codes + at);
      sum += shifted - kRounder;
    }
    sums[quarter] = lane_sum(sum);
    block.quarter_sums[quarter] = sums[quarter] * block.scale;
  }
  block.half_sums[0] = (sums[0] + sums[1]) * block.scale;
  block.half_sums[1] = (sums[2] + sums[3]) * block.scale;
  block.sum = (sums[0] + sums[1] + sums[2] + sums[3]) * block.scale;
}

inline void quantize(const float* values, int count, ActivationBlock* blocks) {
  for (; count >= kBlockColumns; count -= kBlockColumns, values += kBlockColumns) quantize_block(values, *blocks++);
  if (count == 0) return;
  float padded[kBlockColumns] = {};
  __builtin_memcpy(padded, values, count * sizeof(float));
  quantize_block(padded, *blocks);
}

inline float sum_of_squares(const float* values, int count) {
  WideSum sum;
  int at = 0;
  for_each_vector(count, [&](auto get, auto) {
    sum.part(at) = multiply_add(get(values), get(values), sum.part(at));
    at += kLanes;
  });
  return sum.total();
}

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

inline void convolve(const float* const* inputs, const float* weights, int weight_stride, int taps, int count,
                     float* out) {
  for_each_vector(count, [&](auto get, auto put) {
    Floats sum{};
    for (int tap = 0; tap < taps; ++tap) sum = multiply_add(get(inputs[tap]), get(weights + tap * weight_stride), sum);
    put(out, sum * sigmoid(sum));
  });
}
