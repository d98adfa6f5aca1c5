// A row in the registers of a workgroup, with zeros past its end. A thread's loads are then all on their way at once.

#include "workgroup_sum.glsl"

layout(constant_id = 0) const int kOwnColumns = 8;

#define Columns float[kOwnColumns]

int column_at(int i) { return i * int(gl_WorkGroupSize.x) + THREAD; }

void load_columns(Floats row, int width, out Columns values) {
  [[unroll]] for (int i = 0; i < kOwnColumns; ++i) {
    const float value = row.at[min(column_at(i), width - 1)];
    values[i] = column_at(i) < width ? value : 0;
  }
}

void store_columns(Floats row, int width, Columns values) {
  [[unroll]] for (int i = 0; i < kOwnColumns; ++i) {
    if (column_at(i) < width) row.at[column_at(i)] = values[i];
  }
}

void norm_columns(NormAt norm, Columns gains, int width, inout Columns values) {
  precise float squares = 0;
  [[unroll]] for (int i = 0; i < kOwnColumns; ++i) squares = fma(values[i], values[i], squares);
  const float factor = norm_factor(norm, squares, width);
  [[unroll]] for (int i = 0; i < kOwnColumns; ++i) {
    precise float normed = values[i] * factor * gains[i];
    values[i] = normed;
  }
}
