#include "model/ngram_table.h"

#include <algorithm>
#include <cstring>

namespace sluice {
namespace {

// Enough rows to keep an SSD's queues full, in all and for each reader.
constexpr size_t kRowsUnderWay = 128, kLeastRowsOfAReader = 32;
// One thread gets through about 300,000 rows a second, mostly in the kernel, and a quick SSD delivers more. With few
// cores, a second one would only take turns with the system's own work for the reads.
constexpr int kMostReaders = 16, kFewestThreadsToShare = 4;
constexpr size_t kMostBytesAhead = 32 * kMiB;
constexpr size_t kRowsBetweenStops = 2048;

int count_readers(int threads) { return std::min(threads, kMostReaders); }

size_t depth_of(int readers) { return std::max(kLeastRowsOfAReader, kRowsUnderWay / readers); }

size_t all_buffer_bytes(const ModelSource& source, int threads) {
  return TableReader::buffer_bytes(source, count_readers(threads) * depth_of(count_readers(threads)));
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
      buffers_(all_buffer_bytes(source, threads.threads())) {
  early_.values.resize(most_tokens_ahead_ * token_bytes(hash_));
  buffers_.resize(all_buffer_bytes(source, threads.threads()));
  const int most = count_readers(threads.threads());
  for (int i = 0; i < most; ++i) {
    readers_.emplace_back(source, depth_of(most),
                          buffers_.data() + i * TableReader::buffer_bytes(source, depth_of(most)));
    if (readers_[0].has_ring() && most < kFewestThreadsToShare) break;
  }
}

size_t NgramTable::bytes(const ModelSource& source, MemoryKind memory, int threads) {
  const NgramHash& hash = source.config().ngrams;
  if (hash.heads.empty()) return 0;
  const size_t tokens_ahead = count_tokens_ahead(hash, memory);
  // Of the other threads, if they have to read without io_uring.
  const size_t bounce_bytes = (threads - 1 + (tokens_ahead > 0)) * InputFile::kBounceBytes;
  return RowCache::bytes(hash) + round_up(all_buffer_bytes(source, threads), HostRegion::kGranule) + bounce_bytes +
         round_up(tokens_ahead * token_bytes(hash), HostRegion::kGranule);
}

void NgramTable::start(std::vector<int64_t> rows) {
  rows_ = std::move(rows);
  taken_ = 0;
  are_misses_under_way_ = !reading_ahead_.joinable() && rows_.size() <= kRowsUnderWay && readers_[0].has_ring();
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
  early_.rows = std::move(rows);
  early_.done = 0;
  reading_ahead_ = std::jthread([this](const std::stop_token& stop) {
    const auto read = [&](std::span<float* const> targets) {
      readers_[0].start(misses_);
      readers_[0].finish(targets, nullptr);
    };
    try {
      while (early_.done < early_.rows.size() && !stop.stop_requested()) {
        const size_t count =
            std::min(round_up(kRowsBetweenStops, hash_.heads.size()), early_.rows.size() - early_.done);
        const std::span<const int64_t> some = std::span(early_.rows).subspan(early_.done, count);
        find_misses(some);
        fill(some, hash_.joined_width(), reinterpret_cast<float*>(early_.values.data()) + early_.done * hash_.row_width,
             read);
        early_.done += count;
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): the pass that needs a faulty row reads it again, and reports it.
    }
  });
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
  const size_t least_share = readers_[0].has_ring() ? kLeastRowsOfAReader : 1;
  const size_t shares = std::min(readers_.size(), divide_up(misses_.size(), least_share));
  threads_.run(static_cast<int>(shares), [&](int share) {
    const size_t first = misses_.size() * share / shares, count = misses_.size() * (share + 1) / shares - first;
    readers_[share].start(std::span(misses_).subspan(first, count));
    readers_[share].finish(targets.subspan(first, count), nullptr);
  });
}

}  // namespace sluice
