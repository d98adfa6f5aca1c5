#include "model/row_cache.h"

#include <algorithm>
#include <cstring>

namespace sluice {
namespace {

constexpr size_t kRowCacheBytes = 16 * kMiB;
constexpr int kMostHits = 3;

}  // namespace

RowCache::RowCache(const NgramHash& hash)
    : row_bytes_(sizeof(float) * hash.row_width), places_(count_places(hash)), values_(row_bytes_ * places_.size()) {
  values_.resize(row_bytes_ * places_.size());
}

size_t RowCache::count_places(const NgramHash& hash) {
  return std::min<size_t>(hash.rows(), kRowCacheBytes / (sizeof(float) * hash.row_width + sizeof(Place)));
}

size_t RowCache::bytes(const NgramHash& hash) {
  const size_t places = count_places(hash);
  return round_up(sizeof(float) * hash.row_width * places, HostRegion::kGranule) + sizeof(Place) * places;
}

void RowCache::copy(int64_t row, float* out) {
  const size_t index = index_of(row);
  places_[index].hits = std::min(places_[index].hits + 1, kMostHits);
  std::memcpy(out, values_.data() + index * row_bytes_, row_bytes_);
}

void RowCache::offer(int64_t row, const float* values) {
  const size_t index = index_of(row);
  if (places_[index].row == row || places_[index].hits-- > 0) return;
  places_[index] = {row, 0};
  std::memcpy(values_.data() + index * row_bytes_, values, row_bytes_);
}

}  // namespace sluice
