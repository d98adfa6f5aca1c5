#pragma once

#include <vector>

#include "formats/gguf/block_types.h"
#include "formats/gguf/container.h"
#include "formats/layout/stored_rows.h"
#include "formats/layout/tensor.h"

namespace sluice::gguf {

// A matrix whose rows are some of a tensor's.
struct TensorRows {
  const TensorEntry* tensor = nullptr;
  const BlockType* type = nullptr;
  RowMap tensor_row;          // The tensor's leading axes count as one.
  std::vector<float> scales;  // Empty, or a factor for each matrix of the tensor.
  int first_column = 0;

  // Of a tensor of floats, in its own order.
  std::vector<float> read_floats(size_t first, size_t count) const;
  // Turns rows [first, first + count) into panels of `matrix`.
  void convert(const Matrix& matrix, int64_t first, int count, std::byte* panels) const;
  // `row` of `matrix`, which has all of the tensor's columns, and the rows that follow it in the file.
  StoredRows locate(const Matrix& matrix, int64_t row) const;
  // One panel, from rows that have been read.
  void arrange(const Matrix& matrix, int64_t any_row, const std::byte* rows, int count, std::byte* panel) const;
};

}  // namespace sluice::gguf
