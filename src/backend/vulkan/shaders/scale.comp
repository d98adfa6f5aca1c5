#version 460
// Ops::scale(). The grid is columns by rows.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { ScaleArguments args; };

void main() {
  const int column = own_column();
  if (column >= args.inputs.width) return;
  Floats outputs = row_of(args.outputs, GROUP.y);
  const float value = row_of(args.inputs, GROUP.y).at[column] * args.factor;
  outputs.at[column] = args.adds != 0 ? outputs.at[column] + value : value;
}
