#pragma once

#include <deque>
#include <thread>
#include <vector>

#include "backend/device.h"
#include "base/thread_pool.h"
#include "model/row_cache.h"
#include "model/table_reader.h"

namespace sluice {

// A model's n-gram table, which stays on disk. A pass's rows are read many at a time, and the common ones are cached.
class NgramTable {
 public:
  // `memory` is that of the device which runs the model.
  NgramTable(const ModelSource& source, MemoryKind memory, ThreadPool& threads, Timeline& timeline);

  // All that it takes of the host's memory. 0 for a model without a table.
  static size_t bytes(const ModelSource& source, MemoryKind memory, int threads);

  // Names a pass's rows, and forgets any that an earlier pass has left. If they are few, their reads start now.
  void start(std::vector<int64_t> rows);
  // Writes the rows of the next tokens: each token's side by side, and `stride` floats after those of the one before.
  void take(int tokens, int stride, float* out);

  // 0 where the rows take too little of a prompt's time to be worth the memory.
  size_t most_tokens_ahead() const { return most_tokens_ahead_; }
  // Once a pass has taken its rows, reads those that the next will probably begin with, on a thread of its own.
  void read_ahead(std::vector<int64_t> rows);

 private:
  // Rows that were read before their pass.
  struct EarlyRows {
    HostRegion values;
    std::vector<int64_t> rows;
    size_t done = 0;
  };

  void read_more_early_rows();
  size_t stop_reading_ahead();
  void find_misses(std::span<const int64_t> rows);
  void fill(std::span<const int64_t> rows, int stride, float* out, FunctionRef<void(std::span<float* const>)> read);
  void read_misses(std::span<float* const> targets);

  const NgramHash& hash_;
  ThreadPool& threads_;
  Timeline& timeline_;
  size_t most_tokens_ahead_;
  RowCache cache_;
  std::vector<int64_t> rows_;
  size_t taken_ = 0;
  size_t early_count_ = 0;  // Of the pass's rows, which `early_` has.
  std::vector<int64_t> misses_;
  std::vector<size_t> miss_indices_;
  bool are_misses_under_way_ = false;  // Those of the whole pass, on the first reader.
  EarlyRows early_;
  HostRegion buffers_;
  std::deque<TableReader> readers_;  // After the buffers, since they wait for the reads into those.
  // While it runs, the cache, the misses, `early_` and the first reader are its own.
  std::jthread reading_ahead_;
};

}  // namespace sluice
