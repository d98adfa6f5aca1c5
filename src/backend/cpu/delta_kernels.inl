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
