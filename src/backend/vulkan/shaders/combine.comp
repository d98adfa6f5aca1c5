#version 460
// Ops::combine(). The grid is columns by rows.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { CombineArguments args; };

void main() {
  const int column = own_column(), row = GROUP.y;
  if (column >= args.sum.width) return;
  Floats sums = row_of(args.sum, row);
  float sum = args.adds != 0 ? sums.at[column] : 0;
  for (int choice = row * args.ranks; choice < (row + 1) * args.ranks; ++choice)
    sum += row_of(args.outputs, choice).at[column] * Floats(args.weights).at[choice];
  if (!is_null(args.shared_gates.at)) {
    const float gate = sigmoid(row_of(args.shared_gates, row).at[0]) * args.scale;
    sum += row_of(args.outputs, args.tokens * args.ranks + row).at[column] * gate;
  }
  sums.at[column] = sum;
}
