layout(push_constant) uniform Push { CombineArguments args; };
layout(constant_id = 2) const int kRanks = 8;
layout(constant_id = 3) const bool kHasShared = true;

// One column of a row's sum. It has no branch, so that the loads of several columns overlap.
float combined(int row, int column) {
  const float earlier = row_of(args.sum, row).at[column];
  precise float sum = args.adds != 0 ? earlier : 0;
  [[unroll]] for (int rank = 0; rank < kRanks; ++rank) {
    const int choice = row * kRanks + rank;
    sum = fma(row_of(args.outputs, choice).at[column], Floats(args.weights).at[choice], sum);
  }
  if (!kHasShared) return sum;
  const float gate = sigmoid(row_of(args.shared_gates, row).at[0]) * args.scale;
  sum = fma(row_of(args.outputs, args.tokens * kRanks + row).at[column], gate, sum);
  return sum;
}
