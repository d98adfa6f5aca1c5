#version 460
// Ops::rms_norm(). The grid is the runs of a row by rows.

#include "common.glsl"

layout(local_size_x_id = 1) in;
layout(push_constant) uniform Push { RmsNormArguments args; };

#include "own_columns.glsl"

void main() {
  const int width = args.inputs.width, first = GROUP.x * width;
  Columns values, gains;
  load_columns(row_from(args.inputs, GROUP.y, first), width, values);
  load_columns(Floats(plus(args.norm.gain, 4 * first)), width, gains);
  norm_columns(args.norm, gains, width, values);
  store_columns(row_from(args.outputs, GROUP.y, first), width, values);
}
