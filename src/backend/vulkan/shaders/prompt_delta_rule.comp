#version 460
// The delta rule on the steps that delta_inputs has written. It loads several at once, so that few wait for memory.

#include "common.glsl"

const int kStagedRows = kStateLanes;

#include "delta_rule.glsl"

// The 16 threads of a lane load one row.
void stage(int first_row, int key_head) {
  const int row = min(first_row + LANE, args.rows - 1);
  FloatQuads quads = FloatQuads(row_address(args.steps, row));
  [[unroll]] for (int first = 0; first < 2 * kKeyQuads; first += kStateColumns) {
    const int at = first + COLUMN, head = key_head + at / kKeyQuads * args.key_heads;
    staged_keys[LANE * 2 * kKeyQuads + at] = quads.at[head * kKeyQuads + at % kKeyQuads];
  }
  Floats step = row_of(args.steps, row);
  staged_values[LANE][COLUMN] = step.at[value_column(HEAD) + GROUP.x * kStateColumns + COLUMN];
  const vec2 gates = vec2(step.at[decay_column(HEAD)], step.at[decay_column(HEAD) + 1]);
  if (COLUMN == 0) staged_gates[LANE] = gates;
}
