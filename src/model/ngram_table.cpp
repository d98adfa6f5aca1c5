#include "model/ngram_table.h"

#include <algorithm>
#include <cstring>

namespace sluice {
namespace {

// The first reader often works alone, and has enough rows under way to keep an SSD's queues full.
constexpr size_t kFirstDepth = 128, kOtherDepth = 32;
// One thread gets through about 300,000 rows a second, mostly in the kernel, and a quick SSD delivers more. With few
// cores, a second one would only take turns with the system's own work for the reads.
constexpr int kMostReaders = 16, kFewestThreadsToShare = 4;
constexpr size_t kMostBytesAhead = 32 * kMiB;
// A pass may have to wait for this many, which take about 10 ms.
constexpr size_t kRowsBetweenStops = 1536, kRowsBetweenStopsWithoutRing = 96;

int count_readers(int threads) { return std::min(threads, kMostReaders); }

size_t buffer_bytes_of(const ModelSource& source, int readers) {
  return TableReader::buffer_bytes(source, kFirstDepth + (readers - 1) * kOtherDepth);
}

size_t token_bytes(const NgramHash& hash) { return sizeof(float) * hash.joined_width(); }

size_t count_tokens_ahead(const NgramHash& hash, MemoryKind memory) {
  return memory == MemoryKind::kOwn ? kMostBytesAhead / token_bytes(hash) : 0;
}

}  // namespace

NgramTable::NgramTable(const ModelSource& source, MemoryKind memory, ThreadPool& threads, Timeline& timeline)
    : hash_(source.config().ngrams),
      threads_(threads),
      timeline_(timeline),
      most_tokens_ahead_(count_tokens_ahead(hash_, memory)),
      cache_(hash_),
      early_{HostRegion(most_tokens_ahead_ * token_bytes(hash_))},
      buffers_(buffer_bytes_of(source, count_readers(threads.threads()))) {
  early_.values.resize(most_tokens_ahead_ * token_bytes(hash_));
  const int most = count_readers(threads.threads());
  buffers_.resize(buffer_bytes_of(source, most));
  readers_.emplace_back(source, kFirstDepth, buffers_.data());
  if (readers_[0].has_ring() && most < kFewestThreadsToShare) return;
  for (int earlier = 1; earlier < most; ++earlier)
    readers_.emplace_back(source, kOtherDepth, buffers_.data() + buffer_bytes_of(source, earlier));
}

size_t NgramTable::bytes(const ModelSource& source, MemoryKind memory, int threads) {
  const NgramHash& hash = source.config().ngrams;
  if (hash.heads.empty()) return 0;
  const size_t tokens_ahead = count_tokens_ahead(hash, memory);
  // Of the other threads, if they have to read without io_uring.
  const size_t bounce_bytes = (threads - 1 + (tokens_ahead > 0)) * InputFile::kBounceBytes;
  return RowCache::bytes(hash) + round_up(buffer_bytes_of(source, count_readers(threads)), HostRegion::kGranule) +
         bounce_bytes + round_up(tokens_ahead * token_bytes(hash), HostRegion::kGranule);
}

void NgramTable::start(std::vector<int64_t> rows) {
  rows_ = std::move(rows);
  taken_ = 0;
  are_misses_under_way_ = !reading_ahead_.joinable() && rows_.size() <= kFirstDepth && readers_[0].has_ring();
  if (!are_misses_under_way_) return;
  find_misses(rows_);
  readers_[0].start(misses_);
}

void NgramTable::take(int tokens, int stride, float* out) {
  const size_t heads = hash_.heads.size();
  if (taken_ == 0) early_count_ = stop_reading_ahead();
  for (; tokens > 0 && taken_ + heads <= early_count_; --tokens, taken_ += heads, out += stride)
    std::memcpy(out, early_.values.data() + taken_ / heads * token_bytes(hash_), token_bytes(hash_));
  const std::span<const int64_t> rows = std::span(rows_).subspan(taken_, tokens * heads);
  taken_ += rows.size();
  are_misses_under_way_ &= rows.size() == rows_.size();
  if (!are_misses_under_way_) find_misses(rows);
  fill(rows, stride, out, [&](std::span<float* const> targets) { read_misses(targets); });
}

void NgramTable::read_ahead(std::vector<int64_t> rows) {
  reading_ahead_ = {};
  early_.rows = std::move(rows);
  early_.done = 0;
  reading_ahead_ = std::jthread([this](const std::stop_token& stop) {
    try {
      while (early_.done < early_.rows.size() && !stop.stop_requested()) read_more_early_rows();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the pass that needs a faulty row reads it again, and reports it.
    }
  });
}

void NgramTable::read_more_early_rows() {
  const size_t most = readers_[0].has_ring() ? kRowsBetweenStops : kRowsBetweenStopsWithoutRing;
  const size_t count = std::min(round_up(most, hash_.heads.size()), early_.rows.size() - early_.done);
  const std::span<const int64_t> rows = std::span(early_.rows).subspan(early_.done, count);
  find_misses(rows);
  float* out = reinterpret_cast<float*>(early_.values.data()) + early_.done * hash_.row_width;
  fill(rows, hash_.joined_width(), out, [&](std::span<float* const> targets) {
    readers_[0].start(misses_);
    readers_[0].finish(targets, nullptr);
  });
  early_.done += count;
}

// Returns how many of the pass's first rows are there. All readers together are quicker with the rest.
size_t NgramTable::stop_reading_ahead() {
  if (!reading_ahead_.joinable()) return 0;
  const Timeline::Span span(&timeline_, Activity::kDiskWait, "waiting for n-gram rows");
  reading_ahead_ = {};
  return std::ranges::mismatch(rows_, std::span(early_.rows).first(early_.done)).in1 - rows_.begin();
}

void NgramTable::find_misses(std::span<const int64_t> rows) {
  misses_.clear();
  miss_indices_.clear();
  for (size_t index = 0; index < rows.size(); ++index) {
    if (cache_.holds(rows[index])) continue;
    misses_.push_back(rows[index]);
    miss_indices_.push_back(index);
  }
}

// After find_misses() of the same rows. `read` gets the misses' targets.
void NgramTable::fill(std::span<const int64_t> rows, int stride, float* out,
                      FunctionRef<void(std::span<float* const>)> read) {
  const size_t heads = hash_.heads.size();
  std::vector<float*> targets;
  for (size_t index = 0; index < rows.size(); ++index) {
    float* target = out + index / heads * stride + index % heads * hash_.row_width;
    const bool is_miss = targets.size() < misses_.size() && miss_indices_[targets.size()] == index;
    is_miss ? targets.push_back(target) : cache_.copy(rows[index], target);
  }
  read(targets);
  for (size_t i = 0; i < misses_.size(); ++i) cache_.offer(misses_[i], targets[i]);
}

void NgramTable::read_misses(std::span<float* const> targets) {
  if (are_misses_under_way_) return readers_[0].finish(targets, &timeline_);
  const Timeline::Span span(&timeline_, Activity::kDiskWait, "waiting for n-gram rows");
  const size_t least_share = readers_[0].has_ring() ? kOtherDepth : 1;
  const size_t shares = std::min(readers_.size(), divide_up(misses_.size(), least_share));
  threads_.run(static_cast<int>(shares), [&](int share) {
    const size_t first = misses_.size() * share / shares, count = misses_.size() * (share + 1) / shares - first;
    readers_[share].start(std::span(misses_).subspan(first, count));
    readers_[share].finish(targets.subspan(first, count), nullptr);
  });
}

}  // namespace sluice
