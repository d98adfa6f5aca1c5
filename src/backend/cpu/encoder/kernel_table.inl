// Every kernel, written once over the primitives of the file that includes this one.

#include "backend/cpu/vector_math.inl"

// Rounding adds at most half the root of the count to a length, and 46340^2 is below 2^31.
constexpr float kLongestRow = 46000;
constexpr float kLargestCode = 32767;

static_assert(kRowMultiple % kTileRows == 0);

inline int smaller(int a, int b) { return a < b ? a : b; }

inline float round_row(const float* values, int count, int16_t* codes) {
  using Shorts = int16_t __attribute__((vector_size(2 * kLanes)));
  Floats squares{}, peaks{};
  for_each_vector(count, [&](auto load_from, auto) {
    const Floats x = load_from(values);
    squares = multiply_add(x, x, squares);
    peaks = larger(peaks, larger(x, -x));
  });
  // The floor keeps a row of zeros, or one whose squares underflow, within the limits.
  const float by_length = __builtin_sqrtf(lane_sum(squares) + 1e-30F) / kLongestRow;
  const float by_peak = lane_max(peaks) / kLargestCode;
  const float scale = by_peak > by_length ? by_peak : by_length;
  const Floats factor = splat(1 / scale);
  const auto rounded = [&](Floats x) {
    return __builtin_convertvector(rounded_integer(multiply_add(x, factor, splat(kRounder))), Shorts);
  };
  int at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    const Shorts shorts = rounded(load<Floats>(values + at));
    __builtin_memcpy(codes + at, &shorts, sizeof shorts);
  }
  if (at == count) return scale;
  Floats rest{};
  __builtin_memcpy(&rest, values + at, (count - at) * sizeof(float));
  const Shorts shorts = rounded(rest);
  __builtin_memcpy(codes + at, &shorts, (count + count % 2 - at) * sizeof(int16_t));
  return scale;
}

inline void layer_norm(const float* values, int count, const float* gains, const float* biases, float epsilon,
                       float* out) {
  Floats sums{}, squares{};
  for_each_vector(count, [&](auto load_from, auto) { sums += load_from(values); });
  const float mean = lane_sum(sums) / static_cast<float>(count);
  for_each_vector(count, [&](auto load_from, auto store_to) { store_to(out, load_from(values) - mean); });
  for_each_vector(count,
                  [&](auto load_from, auto) { squares = multiply_add(load_from(out), load_from(out), squares); });
  const float factor = 1 / __builtin_sqrtf(lane_sum(squares) / static_cast<float>(count) + epsilon);
  for_each_vector(count, [&](auto load_from, auto store_to) {
    store_to(out, multiply_add(load_from(out) * factor, load_from(gains), load_from(biases)));
  });
}

// Calls take(row, vector, dot products) for kTileRows rows against one panel.
template <class Take>
[[gnu::always_inline]] inline void run_tile(const int16_t* rows, size_t stride, const int16_t* panel, size_t pairs,
                                            Take take) {
  PairSums sums[kTileRows][kPanelVectors] = {};
  for (const int16_t* end = rows + 2 * pairs; rows != end; rows += 2, panel += 2 * kPanelRows) {
    Ints lanes[kPanelVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) lanes[v] = load<Ints>(panel + 2 * v * kLanes);
#pragma GCC unroll 12
    for (int row = 0; row < kTileRows; ++row) {
      const Ints pair = Ints{} + load<int32_t>(rows + row * stride);
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) sums[row][v] = add_pairs(sums[row][v], lanes[v], pair);
    }
  }
#pragma GCC unroll 12
  for (int row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) take(row, v, __builtin_convertvector(total_of(sums[row][v]), Floats));
  }
}

// The tanh form.
inline Floats gelu(Floats x) { return x * sigmoid(x * multiply_add(x * x, splat(0.0713548163F), splat(1.59576912F))); }

// With the error function of Abramowitz and Stegun's formula 7.1.26, which is within 2e-7.
inline Floats exact_gelu(Floats x) {
  const Floats size = larger(x, -x);
  const Floats t = 1.0F / multiply_add(size, splat(0.3275911F * 0.70710678F), splat(1));
  constexpr float kSeries[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
  Floats series = splat(1.061405429F);
#pragma GCC unroll 4
  for (const float coefficient : kSeries) series = multiply_add(series, t, splat(coefficient));
  return larger(x, Floats{}) - 0.5F * size * t * series * exponential(x * x * -0.5F);
}

[[gnu::noinline]] inline void dot_tile(const int16_t* rows, const int16_t* panel, size_t pairs,
                                       Floats (*dots)[kPanelVectors]) {
  run_tile(rows, 2 * pairs, panel, pairs, [&](int row, int v, Floats values) { dots[row][v] = values; });
}

// A tile of rows stays in L1 while the panels pass over it from L2.
inline void multiply(const Product& product) {
  const size_t pairs = product.rows.pairs;
  for (int top = 0; top < product.count; top += kTileRows) {
    const int rows = smaller(kTileRows, product.count - top);
    for (int left = 0; left < product.panels * kPanelRows; left += kPanelRows) {
      float* out = product.out + top * product.out_stride + left;
      for (int row = 0; row < rows; ++row) __builtin_prefetch(out + row * product.out_stride, 1);
      Floats dots[kTileRows][kPanelVectors];
      dot_tile(product.rows.codes + 2 * pairs * top, product.weights.codes + 2 * pairs * left, pairs, dots);
      for (int row = 0; row < rows; ++row, out += product.out_stride) {
        for (int v = 0; v < kPanelVectors; ++v) {
          const Floats scale =
              load<Floats>(product.weights.scales + left + v * kLanes) * product.rows.scales[top + row];
          Floats sum = multiply_add(dots[row][v], scale, load<Floats>(product.bias + left + v * kLanes));
          if (product.finish == Finish::kAdd) sum += load<Floats>(out + v * kLanes);
          if (product.finish == Finish::kExactGelu) sum = exact_gelu(sum);
          store(out + v * kLanes, product.finish == Finish::kGelu ? gelu(sum) : sum);
        }
      }
    }
  }
}

// The softmax of one panel of queries so far. Each query has a lane, so nothing is summed across lanes.
struct RunningAttention {
  Floats largest[kPanelVectors];
  Floats total[kPanelVectors];
  Floats weighted[kMaxHeadSize + kRowMultiple][kPanelVectors];
};

// One block of keys against that panel.
struct BlockWeights {
  Floats scores[kKeyBlock + 1][kPanelVectors];
  Words codes[kKeyBlock / 2][kPanelVectors];
  Floats old_share[kPanelVectors];  // What the running sums shrink by.
  Floats code_value[kPanelVectors];
};

[[gnu::noinline]] inline void score_keys(const RoundedRows& keys, int first, int count, const int16_t* queries,
                                         BlockWeights& block) {
  const size_t pairs = keys.pairs;
  for (int top = 0; top < count; top += kTileRows) {
    const float* scales = keys.scales + first + top;
    Floats(*scores)[kPanelVectors] = block.scores + top;
    run_tile(keys.codes + 2 * pairs * (first + top), 2 * pairs, queries, pairs,
             [&](int row, int v, Floats dots) { scores[row][v] = dots * scales[row]; });
  }
}

inline void weigh_keys(int count, const float* query_scales, BlockWeights& block, RunningAttention& running) {
  for (int v = 0; v < kPanelVectors; ++v) {
    const auto scale = load<Floats>(query_scales + v * kLanes);
    Floats peak = block.scores[0][v];
    for (int key = 1; key < count; ++key) peak = larger(peak, block.scores[key][v]);
    Floats total{};
    Floats squares = splat(1e-6F);  // Keeps slow subnormal numbers out.
    for (int key = 0; key < count; ++key) {
      const Floats weight = block.scores[key][v] = exponential((block.scores[key][v] - peak) * scale);
      total += weight;
      squares = multiply_add(weight, weight, squares);
    }
    block.scores[count][v] = Floats{};

    // The largest weight is 1.
    Floats length;
    for (int lane = 0; lane < kLanes; ++lane) length[lane] = __builtin_sqrtf(squares[lane]);
    const Floats step = larger(length / kLongestRow, splat(1 / kLargestCode));
    const Floats factor = 1.0F / step;
    const auto code = [&](int key) { return Words(multiply_add(block.scores[key][v], factor, splat(kRounder))); };
    for (int key = 0; key < count; key += 2) block.codes[key / 2][v] = (code(key) & 0xFFFF) | code(key + 1) << 16;

    const Floats largest = larger(running.largest[v], peak * scale);
    const Floats new_share = exponential(peak * scale - largest);
    block.old_share[v] = exponential(running.largest[v] - largest);
    block.code_value[v] = new_share * step;
    running.total[v] = multiply_add(running.total[v], block.old_share[v], total * new_share);
    running.largest[v] = largest;
  }
}

[[gnu::noinline]] inline void add_values(const RoundedRows& values, size_t first_row, int rows, int keys,
                                         const BlockWeights& block, RunningAttention& running) {
  for (int top = 0; top < rows; top += kTileRows) {
    const float* scales = values.scales + first_row + top;
    Floats(*weighted)[kPanelVectors] = running.weighted + top;
    run_tile(values.codes + (first_row + top) * kKeyBlock, kKeyBlock, reinterpret_cast<const int16_t*>(block.codes),
             (keys + 1) / 2, [&](int row, int v, Floats dots) {
               weighted[row][v] =
                   multiply_add(weighted[row][v], block.old_share[v], dots * scales[row] * block.code_value[v]);
             });
  }
}

inline void attend(const HeadAttention& attention) {
  const int size = 2 * attention.queries.pairs;
  const int panels = (attention.query_count + kPanelRows - 1) / kPanelRows;
  RunningAttention running[kMostQueryPanels];
  for (int panel = 0; panel < panels; ++panel) {
    for (int v = 0; v < kPanelVectors; ++v) {
      running[panel].largest[v] = splat(-3e38F);
      running[panel].total[v] = Floats{};
      for (int row = 0; row < attention.value_rows; ++row) running[panel].weighted[row][v] = Floats{};
    }
  }
  BlockWeights block;
  for (int first = 0; first < attention.key_count; first += kKeyBlock) {
    const int keys = smaller(kKeyBlock, attention.key_count - first);
    const size_t value_row = static_cast<size_t>(first / kKeyBlock) * attention.value_rows;
    for (int panel = 0; panel < panels; ++panel) {
      score_keys(attention.keys, first, keys, attention.queries.codes + panel * kPanelRows * size, block);
      weigh_keys(keys, attention.queries.scales + panel * kPanelRows, block, running[panel]);
      add_values(attention.values, value_row, size, keys, block, running[panel]);
    }
  }
  for (int query = 0; query < attention.query_count; ++query) {
    const RunningAttention& sums = running[query / kPanelRows];
    const int v = query % kPanelRows / kLanes, lane = query % kLanes;
    const float factor = 1 / sums.total[v][lane];
    float* out = attention.out + query * attention.out_stride;
    for (int column = 0; column < size; ++column) out[column] = sums.weighted[column][v][lane] * factor;
  }
}

constexpr Kernels make_kernels(const char* name) { return {name, round_row, layer_norm, multiply, attend}; }
