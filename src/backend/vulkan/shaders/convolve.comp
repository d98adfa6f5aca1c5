#version 460
// Ops::convolve(). The grid is columns by rows.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { ConvolveArguments args; };

void main() {
  const int column = own_column(), row = GROUP.y, width = args.inputs.width;
  if (column >= width) return;
  Floats outputs = row_of(args.outputs, row);
  float sum = args.adds != 0 ? outputs.at[column] : 0;
  for (int tap = 0; tap <= min(row, 1); ++tap) {
    const float own = row_of(args.kernels, row).at[tap * (width / args.group) + column / args.group];
    sum += (Floats(args.base).at[tap * width + column] + own) * row_of(args.inputs, row - tap).at[column];
  }
  outputs.at[column] = sum;
}
