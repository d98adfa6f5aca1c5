#version 460
// EncoderOps::layer_norm(), with a workgroup for each row.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { LayerNormArguments args; };

#include "workgroup_sum.glsl"

void main() {
  const int width = args.inputs.width;
  Floats inputs = row_of(args.inputs, GROUP.y), outputs = row_of(args.outputs, GROUP.y);
  float sum = 0, squares = 0;
  for (int i = THREAD; i < width; i += kColumnThreads) sum += inputs.at[i];
  const float mean = workgroup_sum(sum) / width;
  for (int i = THREAD; i < width; i += kColumnThreads) squares += (inputs.at[i] - mean) * (inputs.at[i] - mean);
  const float factor = inversesqrt(workgroup_sum(squares) / width + args.epsilon);
  for (int i = THREAD; i < width; i += kColumnThreads)
    outputs.at[i] = (inputs.at[i] - mean) * factor * Floats(args.gain).at[i] + Floats(args.bias).at[i];
}
