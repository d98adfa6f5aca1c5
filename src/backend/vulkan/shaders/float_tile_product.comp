#version 460
// A prompt's product in F32. A step is one unit.

#include "common.glsl"
#include "thread_tile.glsl"

const int kLoadedQuads = kUnitQuads / 2;
shared vec4 weights[kUnitQuads][kRows];
shared vec4 inputs[kUnitQuads][kTileTokens];

// Two threads have the same row. They share the columns of floats, and the first decodes a quantised unit.
#define LOADED_SIDE (THREAD / kRows)
StoredUnit next_unit;
vec4 next_floats[kLoadedQuads];
vec4 next_inputs[kLoadedQuads];

void fetch(int unit) {
  if (kBits != 0 && LOADED_SIDE == 0) next_unit = fetch_unit(own_panel, LANE, unit, 0);
  [[unroll]] for (int i = 0; i < kLoadedQuads; ++i) {
    if (kBits == 0) next_floats[i] = load_floats(own_panel, LANE, unit * kUnitQuads, LOADED_SIDE * kLoadedQuads + i);
    next_inputs[i] = load_inputs(FloatQuads(own_inputs), unit * kUnitQuads + LOADED_HALF * kLoadedQuads + i);
  }
}

void stage(int unit) {
  if (kBits != 0 && LOADED_SIDE == 0) {
    const Unit decoded = decode_unit(next_unit, LANE, unit);
    [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad) weights[quad][LOADED_PLACE] = weights_of(decoded, quad);
  }
  [[unroll]] for (int i = 0; i < kLoadedQuads; ++i) {
    if (kBits == 0) weights[LOADED_SIDE * kLoadedQuads + i][LOADED_PLACE] = next_floats[i];
    inputs[LOADED_HALF * kLoadedQuads + i][LOADED_TOKEN] = next_inputs[i];
  }
}

void main() {
  if (!open_tile()) return;
  clear_sums();
  fetch(0);
  for (int unit = 0; unit < count_units(); ++unit) {
    stage(unit);
    barrier();
    fetch(min(unit + 1, count_units() - 1));
    // Most experts have few tokens, and then whole subgroups have none.
    [[dont_unroll]] for (int quad = 0; quad < (FIRST_TOKEN < tile_tokens ? kUnitQuads : 0); ++quad) {
      vec4 own_weights[kOwnRows];
      [[unroll]] for (int row = 0; row < kOwnRows; ++row) own_weights[row] = weights[quad][place_of_own_row(row)];
      [[unroll]] for (int token = 0; token < kOwnTokens; ++token) {
        const vec4 values = inputs[quad][FIRST_TOKEN + token];
        [[unroll]] for (int row = 0; row < kOwnRows; ++row)
          sums[token][row] = add_products(own_weights[row], values, sums[token][row]);
      }
    }
    barrier();
  }
  write_sums();
}
