#include "formats/gguf/tensor_rows.h"

#include <algorithm>
#include <cstring>

#include "base/sizes.h"
#include "formats/layout/finite.h"
#include "formats/layout/floats.h"

namespace sluice::gguf {
namespace {

constexpr size_t kWindowBytes = kMiB;

template <class Item>
Item* with_room(std::vector<Item>& buffer, size_t items) {
  if (buffer.size() < items) buffer = std::vector<Item>(items);
  return buffer.data();
}

// Hands out a matrix's rows in order. It reads a window of the tensor at a time, so that even shuffled rows
// come from a few large reads.
class RowReader {
 public:
  RowReader(const TensorRows& stored, int64_t first, int count)
      : stored_(stored),
        row_bytes_(stored.type->bytes_of(stored.tensor->shape.back())),
        next_(first),
        window_end_(first),
        end_(first + count) {}

  const uint8_t* next() {
    if (next_ == window_end_) read_window();
    return window_ + (stored_.tensor_row(next_++) - lowest_) * row_bytes_;
  }

 private:
  void read_window() {
    int64_t highest = lowest_ = stored_.tensor_row(next_);
    while (++window_end_ < end_) {
      const int64_t row = stored_.tensor_row(window_end_);
      if ((std::max(highest, row) - std::min(lowest_, row) + 1) * row_bytes_ > kWindowBytes) break;
      lowest_ = std::min(lowest_, row);
      highest = std::max(highest, row);
    }
    thread_local std::vector<uint8_t> buffer;
    window_ = with_room(buffer, std::max(kWindowBytes, row_bytes_));
    stored_.tensor->file->read(stored_.tensor->offset + lowest_ * row_bytes_,
                               std::as_writable_bytes(std::span(window_, (highest - lowest_ + 1) * row_bytes_)));
  }

  const TensorRows& stored_;
  size_t row_bytes_;
  int64_t next_;
  int64_t window_end_;  // The first row of the matrix that the window was not read for.
  int64_t end_;
  int64_t lowest_ = 0;  // The tensor's row at the window's start.
  uint8_t* window_ = nullptr;
};

}  // namespace

std::vector<float> TensorRows::read_floats(size_t first, size_t count) const {
  std::vector<std::byte> bytes(type->bytes_of(count));
  tensor->file->read(tensor->offset + type->bytes_of(first), bytes);
  require_finite(type->format.type, bytes, tensor->describe());
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = load_float(type->format.type, bytes.data(), i);
  return values;
}

void TensorRows::convert(const Matrix& matrix, int64_t first, int count, std::byte* panels) const {
  const size_t row_bytes = type->bytes_of(matrix.columns);
  thread_local std::vector<std::byte> buffer;
  std::byte* rows = with_room(buffer, kPanelRows * row_bytes);
  RowReader reader(*this, first, count);
  for (int done = 0; done < count; done += kPanelRows, panels += matrix.panel_bytes) {
    const int panel_rows = std::min(kPanelRows, count - done);
    for (int row = 0; row < panel_rows; ++row)
      std::memcpy(rows + row * row_bytes, reader.next() + type->bytes_of(first_column), row_bytes);
    arrange(matrix, first, rows, panel_rows, panels);
  }
}

StoredRows TensorRows::locate(const Matrix& matrix, int64_t row) const {
  return StoredRows{.weights = {tensor->file.get(), tensor->offset + tensor_row(row) * type->bytes_of(matrix.columns),
                                type->bytes_of(matrix.columns)},
                    .arrange = [this, &matrix, row](const PlainRows& rows, int count, std::byte* panel) {
                      arrange(matrix, row, rows.weights, count, panel);
                    }};
}

void TensorRows::arrange(const Matrix& matrix, int64_t any_row, const std::byte* rows, int count,
                         std::byte* panel) const {
  if (type->arrange) {
    const float scale = scales.empty() ? 1 : scales[scales.size() == 1 ? 0 : tensor_row(any_row) / tensor->shape[1]];
    type->arrange(matrix, rows, count, scale, panel);
    if (count < kPanelRows) clear_rows(matrix, count, panel);
  } else {
    interleave_rows(matrix, {rows}, count, panel);
  }
  if (!all_finite(matrix, panel, 1)) refuse_infinite(tensor->describe());
}

}  // namespace sluice::gguf
