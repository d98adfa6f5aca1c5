#version 460
// Moves a convolution's history past a segment's rows, but not past its draft. The grid is columns.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { KeepHistoryArguments args; };

#include "history.glsl"

layout(constant_id = 0) const int kRows = 3;

void main() {
  const int column = own_column();
  if (column >= args.inputs.width) return;
  const int kept = args.rows - Segments(args.history.segment).first.draft_tokens;
  float values[kRows];
  [[unroll]] for (int i = 0; i < kRows; ++i)
    values[i] = input_row(args.inputs, args.history, kept - kRows + i).at[column];
  [[unroll]] for (int i = 0; i < kRows; ++i) input_row(args.inputs, args.history, i - kRows).at[column] = values[i];
}
