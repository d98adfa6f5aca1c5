#version 460
// Ops::rms_norm(). The grid is the runs of a row by rows.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { RmsNormArguments args; };

#include "workgroup_sum.glsl"

void main() {
  const int width = args.inputs.width, first = GROUP.x * width;
  Floats inputs = row_from(args.inputs, GROUP.y, first), outputs = row_from(args.outputs, GROUP.y, first);
  const float factor = norm_factor(args.norm, inputs, width);
  for (int i = THREAD; i < width; i += kColumnThreads)
    outputs.at[i] = inputs.at[i] * factor * Floats(args.norm.gain).at[first + i];
}
