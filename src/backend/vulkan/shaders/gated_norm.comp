#version 460
// The norm and the gate of a delta net's output, in place. The grid is heads by rows.

#include "common.glsl"

layout(local_size_x = 64) in;
layout(push_constant) uniform Push { GatedNormArguments args; };

#include "workgroup_sum.glsl"

void main() {
  const int size = args.values.width;
  Floats values = row_from(args.values, GROUP.y, GROUP.x * size), gates = row_from(args.gates, GROUP.y, GROUP.x * size);
  const float factor = norm_factor(args.norm, values, size);
  for (int i = THREAD; i < size; i += int(gl_WorkGroupSize.x)) {
    const float gate = gates.at[i];
    values.at[i] *= factor * Floats(args.norm.gain).at[i] * (args.uses_sigmoid != 0 ? sigmoid(gate) : silu(gate));
  }
}
