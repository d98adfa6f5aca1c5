Floats query_of(int row, int head) {
  return row_from(args.queries, row, head * args.queries.width * (args.is_gated != 0 ? 2 : 1));
}

// Writes four columns of a head's result, through its gate.
void write_output(int row, int head, int first_column, vec4 values) {
  const int size = args.queries.width;
  Floats outputs = row_from(args.outputs, row, head * size);
  if (args.is_gated != 0) {
    [[unroll]] for (int i = 0; i < 4; ++i)
      values[i] *= sigmoid(query_of(row, head).at[size + min(first_column + i, size - 1)]);
  }
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (first_column + i < size) outputs.at[first_column + i] = values[i];
  }
}

// A span's weighted values. The quad after them has its highest score and the sum of its weights.
FloatQuads partial_of(int row, int head, int span, int spans) {
  const int floats = padded(args.queries.width) + kPartialTail;
  return FloatQuads(plus(args.partials, 4 * ((row * args.heads + head) * spans + span) * floats));
}
