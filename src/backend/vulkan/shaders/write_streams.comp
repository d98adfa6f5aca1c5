#version 460
// Ops::write_streams(). The grid is one stream's columns by rows by streams.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { WriteStreamsArguments args; };

void main() {
  const int column = own_column(), row = GROUP.y, stream = GROUP.z;
  if (column >= args.branch.width) return;
  const float weight = 2 * sigmoid(row_of(args.logits, row).at[stream]);
  Floats streams = row_from(args.streams, row, stream * args.branch.width);
  streams.at[column] += weight * row_of(args.branch, row).at[column];
}
