#version 460
// Ops::combine() and then Ops::rms_norm(), with the same bits as those two. The grid is one workgroup by rows.

#include "common.glsl"
#include "combination.glsl"

layout(local_size_x_id = 1) in;

#include "own_columns.glsl"

void main() {
  const int width = args.sum.width;
  Columns values, gains;
  load_columns(Floats(args.norm.gain), width, gains);
  [[unroll]] for (int i = 0; i < kOwnColumns; ++i) {
    const float sum = combined(GROUP.y, min(column_at(i), width - 1));
    values[i] = column_at(i) < width ? sum : 0;
  }
  store_columns(row_of(args.sum, GROUP.y), width, values);
  norm_columns(args.norm, gains, width, values);
  store_columns(row_of(args.normed, GROUP.y), width, values);
}
