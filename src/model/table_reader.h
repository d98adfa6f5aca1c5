#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "base/io/read_ring.h"
#include "base/timeline.h"
#include "formats/layout/model_source.h"

namespace sluice {

// Reads rows of a model's n-gram table from disk, many at a time. One thread uses it at a time.
class TableReader {
 public:
  // `buffers` has buffer_bytes(), starts at a disk block and outlives the reader.
  TableReader(const ModelSource& source, size_t depth, std::byte* buffers);

  // For `depth` rows under way. 0 for a model without a table.
  static size_t buffer_bytes(const ModelSource& source, size_t depth);

  // Else finish() reads the rows one after another.
  bool has_ring() const { return ring_ != nullptr; }
  // Forgets any earlier rows. These must stay as they are until finish().
  void start(std::span<const int64_t> rows);
  // Writes each row to its target. `timeline` may be null.
  void finish(std::span<float* const> targets, Timeline* timeline);

 private:
  static constexpr int kArrays = 3;  // That a stored row can have: weights, scales and biases.

  // One of the rows that are on their way.
  struct Request {
    std::optional<StoredRow> stored;
    int reads_under_way = 0;
    std::array<size_t, kArrays> bytes_read{};  // From the start of the array's first disk block.
  };

  std::byte* buffer(size_t slot, int array) const { return buffers_ + (slot * kArrays + array) * array_bytes_; }
  void request_up_to(size_t end);
  void request(int64_t row, size_t slot);
  void await(size_t slot, Timeline* timeline);
  void decode(int64_t row, size_t slot, float* out);

  const ModelSource& source_;
  std::vector<const Tensor*> parts_;
  size_t array_bytes_;
  std::byte* buffers_;
  std::vector<std::byte> panel_;
  std::vector<Request> requests_;
  std::span<const int64_t> rows_;
  size_t requested_ = 0;
  std::unique_ptr<ReadRing> ring_;  // Null without io_uring.
};

}  // namespace sluice
