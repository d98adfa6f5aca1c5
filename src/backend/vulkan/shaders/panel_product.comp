#version 460
// A decode step's product, which reads each weight once for up to four tokens. A workgroup takes one panel, whose units
// are dealt out to runs of 16 threads. The grid is panels by fours of tokens, or for experts by choices.

#include "common.glsl"

layout(local_size_x_id = 7) in;
layout(push_constant) uniform Push { ProductArguments args; };

#include "product.glsl"

const int kThreads = int(gl_WorkGroupSize.x), kSplits = kThreads / kPanelRows;
shared float parts[kPanelTokens * kThreads];

void multiply(Address panel, int first_input, int first_output, int tokens, int finish) {
  const int lane = THREAD % kPanelRows, split = THREAD / kPanelRows;
  precise vec4 sums[kPanelTokens];
  [[unroll]] for (int token = 0; token < kPanelTokens; ++token) sums[token] = vec4(0);
  for (int unit = split; unit < count_units(); unit += kSplits) {
    vec4 weights[kUnitQuads];
    load_weights(panel, lane, unit, weights);
    [[unroll]] for (int token = 0; token < kPanelTokens; ++token) {
      if (token >= tokens) continue;
      FloatQuads inputs = FloatQuads(row_address(args.inputs, first_input + token));
      [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad)
        sums[token] = fma(weights[quad], load_inputs(inputs, unit * kUnitQuads + quad), sums[token]);
    }
  }
  [[unroll]] for (int token = 0; token < kPanelTokens; ++token) {
    precise float part = (sums[token].x + sums[token].y) + (sums[token].z + sums[token].w);
    parts[token * kThreads + THREAD] = part;
  }
  barrier();
  const int token = split;
  if (token < tokens) {
    precise float sum = 0;
    for (int i = 0; i < kSplits; ++i) sum += parts[token * kThreads + i * kPanelRows + lane];
    write_sum(first_output + token, GROUP.x * kPanelRows + lane, sum, finish);
  }
}

void main() {
  const bool is_dense = is_null(args.blobs);
  const Address weights = is_dense ? args.weights : weights_of_expert(Ints(args.choices).at[GROUP.y]);
  if (is_null(weights)) return;
  const int first = is_dense ? GROUP.y * kPanelTokens : GROUP.y;
  const int tokens = is_dense ? min(kPanelTokens, args.tokens - first) : 1;
  [[dont_unroll]] for (int matrix = 0; matrix <= int(args.second_matrix != 0); ++matrix) {
    if (matrix > 0) barrier();
    multiply(panel_of(plus(weights, matrix * args.second_matrix), GROUP.x), first / args.choices_per_input, first,
             tokens, matrix == 0 ? args.finish : kFinishMultiply);
  }
}
