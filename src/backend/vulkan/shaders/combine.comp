#version 460
// Ops::combine(). The grid is columns by rows.

#include "common.glsl"
#include "combination.glsl"

layout(local_size_x = kColumnThreads) in;

void main() {
  const int column = own_column();
  if (column < args.sum.width) row_of(args.sum, GROUP.y).at[column] = combined(GROUP.y, column);
}
