#version 460
// A decode step's product in F32.

#include "common.glsl"
#include "panel.glsl"

const int kStagedQuads = kStagedUnits * kUnitQuads;

shared vec4 inputs[kTokens * kStagedQuads];
vec4 fetched_floats[kMatrices * kUnitQuads];  // Of a float matrix, a thread fetches one unit at a time.

void fetch(int first_unit) {
  if (kBits != 0) {
    fetch_quantised(first_unit);
    return;
  }
  [[unroll]] for (int i = 0; i < kMatrices * kUnitQuads; ++i)
    fetched_floats[i] = load_floats(panels[i / kUnitQuads], LANE, first_unit * kUnitQuads, i % kUnitQuads);
}

void stage_inputs(int first_unit) {
  [[dont_unroll]] for (int place = THREAD; place < tokens * kStagedQuads; place += kThreads) {
    const int quad = first_unit * kUnitQuads + place % kStagedQuads;
    if (quad < count_units() * kUnitQuads) inputs[place] = load_inputs(inputs_of(place / kStagedQuads), quad);
  }
}

void add_unit(int index, int unit, int staged) {
  const int matrix = index % kMatrices;
  vec4 weights[kUnitQuads];
  if (kBits == 0) {
    [[unroll]] for (int i = 0; i < kUnitQuads; ++i) weights[i] = fetched_floats[matrix * kUnitQuads + i];
  } else {
    const Unit decoded = decode_unit(fetched[index], LANE, unit);
    [[unroll]] for (int i = 0; i < kUnitQuads; ++i) weights[i] = weights_of(decoded, i);
  }
  [[unroll]] for (int token = 0; token < kTokens; ++token) {
    if (!has_token(token)) continue;
    precise vec4 terms = vec4(0);
    [[unroll]] for (int i = 0; i < kUnitQuads; ++i)
      terms = fma(weights[i], inputs[token * kStagedQuads + staged * kUnitQuads + i], terms);
    precise float term = (terms.x + terms.y) + (terms.z + terms.w);
    add_to_sum(matrix, token, term);
  }
}
