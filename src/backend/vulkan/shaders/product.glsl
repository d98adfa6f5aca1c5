// What all products share: their inputs, where an expert's weights are, and what becomes of a sum.

#include "weights.glsl"

int count_units() { return (args.inputs.width + kUnitColumns - 1) / kUnitColumns; }

// A row's padding may hold anything, and only a float matrix reaches into it.
vec4 load_inputs(FloatQuads row, int quad) {
  if (kBits != 0) return row.at[quad];
  return mix(vec4(0), row.at[quad], lessThan(4 * quad + ivec4(0, 1, 2, 3), ivec4(args.inputs.width)));
}

// Null if the expert is not in the set.
Address weights_of_expert(int expert) {
  const Address blob = WordPairs(args.blobs).at[expert];
  return is_null(blob) ? blob : plus(blob, args.weights.x);
}

Address panel_of(Address weights, int panel) { return plus(weights, uint(panel) * args.panel_bytes); }

void write_sum(int row, int column, float sum, int finish) {
  if (column >= args.outputs.width) return;
  Floats outputs = row_of(args.outputs, row);
  if (finish == kFinishSilu) sum = silu(sum);
  if (finish == kFinishAdd || finish == kFinishMultiply) {
    const float earlier = outputs.at[column];
    precise float joined = finish == kFinishAdd ? earlier + sum : earlier * sum;
    sum = joined;
  }
  outputs.at[column] = sum;
}
