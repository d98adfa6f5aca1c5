// A convolution's input. Rows before the segment's first are in the history.
Floats input_row(RowsAt inputs, HistoryAt history, int row) {
  const Address first = plus(Segments(history.segment).first.recurrent, history.offset);
  return Floats(row >= 0 ? row_address(inputs, row) : plus(first, 4 * (history.rows + row) * inputs.width));
}
