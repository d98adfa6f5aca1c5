#version 460
// The norm and the gate of a delta net's output, in place. The grid is heads by rows.

#include "common.glsl"

layout(local_size_x = kHeadThreads) in;
layout(push_constant) uniform Push { GatedNormArguments args; };

#include "own_columns.glsl"

void main() {
  const int size = args.values.width;
  Floats head = row_from(args.values, GROUP.y, GROUP.x * size);
  Columns values, gains, gates;
  load_columns(head, size, values);
  load_columns(Floats(args.norm.gain), size, gains);
  load_columns(row_from(args.gates, GROUP.y, GROUP.x * size), size, gates);
  norm_columns(args.norm, gains, size, values);
  [[unroll]] for (int i = 0; i < kOwnColumns; ++i)
    values[i] *= args.uses_sigmoid != 0 ? sigmoid(gates[i]) : silu(gates[i]);
  store_columns(head, size, values);
}
