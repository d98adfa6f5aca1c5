#include "model/ngram_table.h"

#include <algorithm>
#include <cstring>

namespace sluice {
namespace {

// Enough rows to keep an SSD's queues full.
constexpr size_t kRowsUnderWay = 128;
constexpr size_t kRowCacheBytes = 16 * kMiB;
constexpr int kMostHits = 3;

size_t all_buffer_bytes(const ModelSource& source, int threads) {
  return TableReader::buffer_bytes(source, kRowsUnderWay + threads - 1);
}

}  // namespace

NgramTable::NgramTable(const ModelSource& source, ThreadPool& threads, Timeline& timeline)
    : hash_(source.config().ngrams),
      threads_(threads),
      timeline_(timeline),
      row_bytes_(sizeof(float) * hash_.row_width),
      places_(count_places(source)),
      cached_(row_bytes_ * places_.size()),
      buffers_(all_buffer_bytes(source, threads.threads())) {
  cached_.resize(row_bytes_ * places_.size());
  buffers_.resize(all_buffer_bytes(source, threads.threads()));
  readers_.emplace_back(source, kRowsUnderWay, buffers_.data());
  for (int earlier = 1; earlier < threads.threads() && !readers_[0].reads_ahead(); ++earlier)
    readers_.emplace_back(source, 1, buffers_.data() + all_buffer_bytes(source, earlier));
}

size_t NgramTable::count_places(const ModelSource& source) {
  const NgramHash& hash = source.config().ngrams;
  if (hash.heads.empty()) return 0;
  return std::min<size_t>(hash.rows(), kRowCacheBytes / (sizeof(float) * hash.row_width + sizeof(Place)));
}

size_t NgramTable::bytes(const ModelSource& source, int threads) {
  const size_t places = count_places(source);
  if (places == 0) return 0;
  const size_t bounce_bytes = (threads - 1) * InputFile::kBounceBytes;  // Of the workers, if they have to read.
  return round_up(sizeof(float) * source.config().ngrams.row_width * places, HostRegion::kGranule) + bounce_bytes +
         round_up(all_buffer_bytes(source, threads), HostRegion::kGranule) + sizeof(Place) * places;
}

void NgramTable::start(std::vector<int64_t> rows) {
  rows_ = std::move(rows);
  taken_ = 0;
  are_misses_under_way_ = rows_.size() <= kRowsUnderWay && readers_[0].reads_ahead();
  if (!are_misses_under_way_) return;
  find_misses(rows_);
  readers_[0].start(misses_);
}

void NgramTable::take(int tokens, int stride, float* out) {
  const size_t heads = hash_.heads.size();
  const std::span<const int64_t> rows = std::span(rows_).subspan(taken_, tokens * heads);
  taken_ += rows.size();
  are_misses_under_way_ &= rows.size() == rows_.size();
  if (!are_misses_under_way_) find_misses(rows);
  std::vector<float*> targets;  // Of the misses.
  for (size_t index = 0; index < rows.size(); ++index) {
    float* target = out + index / heads * stride + index % heads * hash_.row_width;
    if (Place& place = place_of(rows[index]); place.row == rows[index]) {
      place.hits = std::min(place.hits + 1, kMostHits);
      std::memcpy(target, cached(rows[index]), row_bytes_);
    } else {
      targets.push_back(target);
    }
  }
  read_misses(targets);
  for (size_t index = 0; index < misses_.size(); ++index) remember(misses_[index], targets[index]);
}

void NgramTable::find_misses(std::span<const int64_t> rows) {
  misses_.clear();
  std::ranges::copy_if(rows, std::back_inserter(misses_), [&](int64_t row) { return place_of(row).row != row; });
}

void NgramTable::read_misses(std::span<float* const> targets) {
  if (readers_[0].reads_ahead()) {
    if (!are_misses_under_way_) readers_[0].start(misses_);
    return readers_[0].finish(targets, &timeline_);
  }
  const Timeline::Span span(&timeline_, Activity::kDiskWait, "waiting for n-gram rows");
  const size_t shares = std::min(readers_.size(), misses_.size());
  threads_.run(static_cast<int>(shares), [&](int share) {
    const size_t first = misses_.size() * share / shares, count = misses_.size() * (share + 1) / shares - first;
    readers_[share].start(std::span(misses_).subspan(first, count));
    readers_[share].finish(targets.subspan(first, count), nullptr);
  });
}

void NgramTable::remember(int64_t row, const float* values) {
  Place& place = place_of(row);
  if (place.row == row || place.hits-- > 0) return;
  place = {row, 0};
  std::memcpy(cached(row), values, row_bytes_);
}

}  // namespace sluice
