#version 460
// The last step of Ops::read_streams(): the gated sum of the normed streams. The grid is columns by rows.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { MixStreamsArguments args; };

void main() {
  const int column = own_column(), width = args.outputs.width;
  if (column >= width) return;
  Floats normed = row_of(args.normed, GROUP.y), logits = row_of(args.logits, GROUP.y);
  float sum = 0;
  for (int i = column; i < args.streams * width; i += width) sum += sigmoid(logits.at[i]) * normed.at[i];
  row_of(args.outputs, GROUP.y).at[column] = sum * args.scale;
}
