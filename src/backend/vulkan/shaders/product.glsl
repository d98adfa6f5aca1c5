// What all products share: their inputs, where an expert's weights are, and what becomes of a sum.

#include "weights.glsl"

int count_units() { return (args.inputs.width + kUnitColumns - 1) / kUnitColumns; }

// A row's padding may hold anything.
vec4 load_inputs(FloatQuads row, int quad) {
  if (kHasWholeUnits) return row.at[quad];
  return mix(vec4(0), row.at[quad], lessThan(4 * quad + ivec4(0, 1, 2, 3), ivec4(args.inputs.width)));
}

// Null if the expert is not in the set.
Address weights_of_expert(int expert) {
  const Address blob = WordPairs(args.blobs).at[expert];
  return is_null(blob) ? blob : plus(blob, args.weights.x);
}

Address panel_of(Address weights, int panel) { return plus(weights, uint(panel) * args.panel_bytes); }

vec4 finished(vec4 sums, vec4 earlier) {
  if (args.finish == kFinishSilu) return vec4(silu(sums.x), silu(sums.y), silu(sums.z), silu(sums.w));
  precise vec4 joined = args.finish == kFinishAdd ? earlier + sums : earlier * sums;
  return args.finish == kFinishSet ? sums : joined;
}

bool reads_outputs() { return args.finish == kFinishAdd || args.finish == kFinishMultiply; }
