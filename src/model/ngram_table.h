#pragma once

#include <deque>
#include <vector>

#include "base/region.h"
#include "base/thread_pool.h"
#include "model/table_reader.h"

namespace sluice {

// A model's n-gram table, which stays on disk. A pass's rows are read many at a time, and the common ones are cached.
class NgramTable {
 public:
  NgramTable(const ModelSource& source, ThreadPool& threads, Timeline& timeline);

  // All that it takes of the host's memory. 0 for a model without a table.
  static size_t bytes(const ModelSource& source, int threads);

  // Names a pass's rows, and forgets any that an earlier pass has left. If they are few, their reads start now.
  void start(std::vector<int64_t> rows);
  // Writes the rows of the next tokens: each token's side by side, and `stride` floats after those of the one before.
  void take(int tokens, int stride, float* out);

 private:
  // A place in the cache. A row takes it over only when misses have used up the hits of the one that is there.
  struct Place {
    int64_t row = -1;
    int hits = 0;
  };

  static size_t count_places(const ModelSource& source);

  Place& place_of(int64_t row) { return places_[row % places_.size()]; }
  std::byte* cached(int64_t row) const { return cached_.data() + row % places_.size() * row_bytes_; }
  void find_misses(std::span<const int64_t> rows);
  void read_misses(std::span<float* const> targets);
  void remember(int64_t row, const float* values);

  const NgramHash& hash_;
  ThreadPool& threads_;
  Timeline& timeline_;
  size_t row_bytes_;
  std::vector<Place> places_;
  HostRegion cached_;
  std::vector<int64_t> rows_;
  size_t taken_ = 0;
  std::vector<int64_t> misses_;
  bool are_misses_under_way_ = false;  // Those of the whole pass, on the first reader.
  HostRegion buffers_;
  // One with io_uring, and else one for each thread. Last, since they wait for the reads into the buffers.
  std::deque<TableReader> readers_;
};

}  // namespace sluice
