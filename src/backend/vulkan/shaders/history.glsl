// A convolution's input. Rows before the segment's first are in the history.
Floats input_row(RowsAt inputs, HistoryAt history, int row) {
  if (row >= 0) return row_of(inputs, row);
  const Address first = plus(Segments(history.segment).first.recurrent, history.offset);
  return Floats(plus(first, 4 * (history.rows + row) * inputs.width));
}
