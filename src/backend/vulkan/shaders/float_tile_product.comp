#version 460
// A prompt's product in F32.

#include "common.glsl"
#include "thread_tile.glsl"

shared vec4 weights[kUnitQuads][kTileSize];
shared vec4 inputs[kUnitQuads][kTileSize];

void main() {
  if (!open_tile()) return;
  clear_sums();
  for (int unit = 0; unit < count_units(); ++unit) {
    if (LOADS_WEIGHTS) {
      vec4 loaded[kUnitQuads];
      load_weights(own_panel, LANE, unit, loaded);
      [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad) weights[quad][LOADED] = loaded[quad];
    } else {
      [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad)
        inputs[quad][LOADED] = load_inputs(own_inputs, unit * kUnitQuads + quad);
    }
    barrier();
    // Most experts have few tokens, and then whole subgroups have none.
    [[dont_unroll]] for (int quad = 0; quad < (FIRST_TOKEN < tile_tokens ? kUnitQuads : 0); ++quad) {
      vec4 own_weights[kOwnRows];
      [[unroll]] for (int row = 0; row < kOwnRows; ++row) own_weights[row] = weights[quad][row * kPanelRows + LANE];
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
