#pragma once

#include <vector>

#include "base/region.h"
#include "formats/layout/ngram_hash.h"

namespace sluice {

// The common rows of an n-gram table, as floats.
class RowCache {
 public:
  explicit RowCache(const NgramHash& hash);

  static size_t bytes(const NgramHash& hash);

  bool holds(int64_t row) const { return places_[index_of(row)].row == row; }
  // Of a row that it holds. This counts as a hit.
  void copy(int64_t row, float* out);
  // A row takes over its place only when misses have used up the hits of the one that is there.
  void offer(int64_t row, const float* values);

 private:
  struct Place {
    int64_t row = -1;
    int hits = 0;
  };

  static size_t count_places(const NgramHash& hash);

  size_t index_of(int64_t row) const { return row % places_.size(); }

  size_t row_bytes_;
  std::vector<Place> places_;
  HostRegion values_;
};

}  // namespace sluice
