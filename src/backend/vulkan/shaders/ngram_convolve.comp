#version 460
// Adds the dilated convolution of the n-grams to the streams. The grid is columns by a segment's rows.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { NgramConvolveArguments args; };

#include "history.glsl"

void main() {
  const int column = own_column(), row = GROUP.y, width = args.inputs.width;
  if (column >= width) return;
  float sum = 0;
  for (int tap = 0; tap < args.taps; ++tap) {
    Floats inputs = input_row(args.inputs, args.history, row - args.history.rows + tap * args.dilation);
    sum += inputs.at[column] * Floats(args.conv).at[tap * width + column];
  }
  Floats streams = row_of(args.streams, row);
  streams.at[column] += silu(sum);
}
