// Columns of the state do not affect one another, so a run of them goes through all tokens while it is in L1.
template <int kTiles>
inline void delta_rule_tiles(float* state, int key_size, int column, const DeltaStep* steps, int count) {
  constexpr int kVectors = kTiles * kPanelVectors;
  static_assert(kStateColumns == kPanelRows);
  const size_t tile_floats = static_cast<size_t>(key_size) * kStateColumns;
  const auto at = [&](int key, int v) {
    return state + v / kPanelVectors * tile_floats + key * kStateColumns + v % kPanelVectors * kLanes;
  };
  // What the state recalls for a key is gathered while the token before writes it, which halves the loads.
  Floats recalled[kVectors] = {};
  for (int key = 0; key < key_size; ++key) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      recalled[v] = multiply_add(load<Floats>(at(key, v)), splat(steps->key[key]), recalled[v]);
  }
  for (int token = 0; token < count; ++token) {
    const DeltaStep step = steps[token];
    const float* next_key = steps[token + 1 < count ? token + 1 : token].key;
    Floats delta[kVectors];
    Floats out[kVectors] = {};
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      delta[v] = (load<Floats>(step.value + column + v * kLanes) - recalled[v] * step.decay) * step.beta;
      recalled[v] = Floats{};
    }
    for (int key = 0; key < key_size; ++key) {
      const Floats k = splat(step.key[key]);
      const Floats q = splat(step.query[key]);
      const Floats next = splat(next_key[key]);
      // The tiles that follow come from memory meanwhile.
      for (int tile = 0; token == 0 && tile < kTiles; ++tile)
        __builtin_prefetch(at(key, 0) + (kTiles + tile) * tile_floats);
      // All loads come first: tiles lie a multiple of 4 KiB apart, so a load would wait for the other tile's store.
      Floats held[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) held[v] = load<Floats>(at(key, v));
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const Floats updated = multiply_add(k, delta[v], held[v] * step.decay);
        store(at(key, v), updated);
        out[v] = multiply_add(updated, q, out[v]);
        recalled[v] = multiply_add(updated, next, recalled[v]);
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) store(step.out + column + v * kLanes, out[v]);
  }
}

inline void delta_rule(float* state, int key_size, int tiles, const DeltaStep* steps, int count) {
  constexpr int kTiles = kLanes == 16 ? 4 : 1;
  const size_t tile_floats = static_cast<size_t>(key_size) * kStateColumns;
  int tile = 0;
  for (; tile + kTiles <= tiles; tile += kTiles) {
    delta_rule_tiles<kTiles>(state + tile * tile_floats, key_size, tile * kStateColumns, steps, count);
  }
  for (; tile < tiles; ++tile)
    delta_rule_tiles<1>(state + tile * tile_floats, key_size, tile * kStateColumns, steps, count);
}

// sums[query] += the sum over `depth` of factors[query][i] * the halves at row i, for kVectors vectors of them.
template <int kQueries, int kVectors>
inline void add_weighted_vectors(const float* factors, int factor_stride, const std::byte* halves, int row_bytes,
                                 int depth, float* sums, int sum_stride) {
  Floats tile[kQueries][kVectors];
#pragma GCC unroll 16
  for (int i = 0; i < kQueries * kVectors; ++i) {
    tile[i / kVectors][i % kVectors] = load<Floats>(sums + i / kVectors * sum_stride + i % kVectors * kLanes);
  }
  for (int row = 0; row < depth; ++row, halves += row_bytes) {
    __builtin_prefetch(halves + kLineBytes);  // For the next tile.
    Floats values[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) values[v] = load_f16(halves + v * kVectorBytes / 2);
#pragma GCC unroll 8
    for (int query = 0; query < kQueries; ++query) {
      const Floats factor = splat(factors[query * factor_stride + row]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) tile[query][v] = multiply_add(values[v], factor, tile[query][v]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kQueries * kVectors; ++i) {
    store(sums + i / kVectors * sum_stride + i % kVectors * kLanes, tile[i / kVectors][i % kVectors]);
  }
}

// The same for `width` halves, which is rounded up to 16.
template <int kQueries>
inline void add_weighted_halves(const float* factors, int factor_stride, const std::byte* halves, int row_bytes,
                                int depth, int width, float* sums, int sum_stride) {
  constexpr int kVectors = kPanelVectors == 1 ? 2 : kPanelVectors;
  int at = 0;
  for (; at + kVectors * kLanes - kPanelRows < width; at += kVectors * kLanes) {
    add_weighted_vectors<kQueries, kVectors>(factors, factor_stride, halves + 2 * at, row_bytes, depth, sums + at,
                                             sum_stride);
  }
  if (at < width) {
    add_weighted_vectors<kQueries, kPanelVectors>(factors, factor_stride, halves + 2 * at, row_bytes, depth, sums + at,
                                                  sum_stride);
  }
}

constexpr float kNoScore = -1e30F;

// Turns a page's scores into weights, and rescales what the partial holds if the largest score has grown.
inline void weigh_scores(float* scores, int positions, float* partial, int size) {
  for (int i = positions; i < kPagePositions; ++i) scores[i] = kNoScore;
  Floats largest = splat(partial[size]);
  for (int i = 0; i < kPagePositions; i += kLanes) largest = larger(largest, load<Floats>(scores + i));
  const float peak = lane_max(largest);
  if (peak > partial[size]) {
    const float shrink = exponential(splat(partial[size] - peak))[0];
    scale(partial, shrink, nullptr, size, partial);
    partial[size] = peak;
    partial[size + 1] *= shrink;
  }
  WideSum sum;
  for (int i = 0; i < kPagePositions; i += kLanes) {
    const Floats weights = exponential(load<Floats>(scores + i) - peak);
    store(scores + i, weights);
    sum.part(i) += weights;
  }
  partial[size + 1] += sum.total();
}

template <int kQueries = kTileTokens>
inline void attend_page(const float* queries, int count, int size, const std::byte* keys, int positions,
                        float* partials) {
  const std::byte* values = keys + 2 * kPagePositions * size;
  const int stride = size + kPartialExtra;
  for (; count >= kQueries; count -= kQueries, queries += kQueries * size, partials += kQueries * stride) {
    alignas(64) float scores[kQueries * kPagePositions] = {};
    add_weighted_halves<kQueries>(queries, size, keys, 2 * kPagePositions, size, positions, scores, kPagePositions);
    for (int query = 0; query < kQueries; ++query) {
      weigh_scores(scores + query * kPagePositions, positions, partials + query * stride, size);
    }
    add_weighted_halves<kQueries>(scores, kPagePositions, values, 2 * size, positions, size, partials, stride);
  }
  if constexpr (kQueries > 1) attend_page<kQueries / 2>(queries, count, size, keys, positions, partials);
}

inline void attend(const AttentionSpan& span) {
  const int stride = span.padded_size + kPartialExtra;
  __builtin_memset(span.partials, 0, sizeof(float) * span.count * stride);
  for (int query = 0; query < span.count; ++query) span.partials[query * stride + span.padded_size] = kNoScore;
  const std::byte* page = span.pages;
  for (int left = span.positions; left > 0; left -= kPagePositions, page += span.page_bytes) {
    attend_page(span.queries, span.count, span.padded_size, page, left < kPagePositions ? left : kPagePositions,
                span.partials);
  }
}
