#version 460
// Moves a convolution's history past a segment's rows, but not past its draft. The grid is columns.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { KeepHistoryArguments args; };

#include "history.glsl"

void main() {
  const int column = own_column();
  if (column >= args.inputs.width) return;
  const int kept = args.rows - Segments(args.history.segment).first.draft_tokens;
  for (int row = -args.history.rows; row < 0; ++row) {
    const float value = input_row(args.inputs, args.history, kept + row).at[column];
    input_row(args.inputs, args.history, row).at[column] = value;
  }
}
