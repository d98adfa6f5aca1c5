#include "experts/loader.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <limits>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/io/read_ring.h"
#include "base/region.h"
#include "base/stopwatch.h"

namespace sluice {
namespace {

// Waking from sleep adds about a tenth to a lone read. With a prompt's many under way, the disk has work meanwhile.
constexpr size_t kMostPolledReads = 12;
constexpr double kPollSeconds = 2e-3;
// A disk's queue usually has 256 places, and handing it more would hold this thread up until they are free.
constexpr int kMostDirectParts = 128;
// Three or four such pieces at once keep an SSD at its full speed, and a needed read waits behind no more than those.
constexpr size_t kPieceBytes = 448 * kKiB, kBytesOfABusyDisk = 1400 * kKiB;

std::exception_ptr error_of(FunctionRef<void()> work) {
  try {
    work();
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

class RingLoader final : public ExpertLoader {
 public:
  RingLoader(const ModelSource& source, std::unique_ptr<ReadRing> ring, const LoaderSettings& settings)
      : source_(source),
        ring_(std::move(ring)),
        helpers_(settings.helpers),
        helpers_are_idle_(settings.helpers_are_idle),
        may_poll_(!settings.has_few_cores()) {}

  bool has_paces() const override { return true; }

  void start(const Read& read) override { held_back_.push_back(read); }

  void submit() override {
    if (!held_back_.empty()) plan(std::exchange(held_back_, {}));
    take_completions();
    for (; !yielding_.empty() && bytes_under_way_ < kBytesOfABusyDisk; yielding_.pop_front())
      start_piece(yielding_.front());
    ring_->submit();
  }

  void hurry(int slot) override {
    for (Read& read : held_back_) {
      if (read.slot == slot && read.pace == Pace::kYielding) read.pace = Pace::kInPieces;
    }
    for (const Piece& piece : take_yielding(slot)) start_piece(piece);
  }

  size_t give_up(int slot) override {
    size_t bytes = 0;
    for (const Piece& piece : take_yielding(slot)) {
      bytes += piece.range.bytes;
      reads_.at(slot).is_given_up = true;
      end_piece(slot, 0);
    }
    return bytes;
  }

  void wait() override {
    submit();
    if (!outcomes_.empty()) return;
    const bool polls = may_poll_ && was_quick_ && reads_.size() <= kMostPolledReads;
    if (polls && !helpers_are_idle_) helpers_.stay_awake(kPollSeconds);
    const Stopwatch waiting;
    ring_->wait(polls ? kPollSeconds : 0);
    was_quick_ = waiting.seconds() < kPollSeconds;
  }

  std::optional<Outcome> collect() override {
    take_completions();
    if (outcomes_.empty()) return std::nullopt;
    Outcome outcome = std::move(outcomes_.front());
    outcomes_.pop_front();
    return outcome;
  }

  // Each thread takes experts of its own while there are enough. A token's come one by one, and are shared.
  std::vector<std::exception_ptr> finish(std::span<const Read> reads) override {
    std::vector<std::exception_ptr> errors(reads.size());
    const auto finish_one = [&](size_t i, ThreadPool* helpers) {
      errors[i] = error_of([&] { source_.finish_expert(reads[i].layer, reads[i].expert, reads[i].out, helpers); });
    };
    const size_t threads = helpers_.threads(), rest = reads.size() % threads;
    const size_t shared = 4 * rest > 3 * threads ? 0 : rest;
    for (size_t i = 0; i < shared; ++i) finish_one(i, &helpers_);
    helpers_.run(static_cast<int>(reads.size() - shared), [&](int i) { finish_one(shared + i, nullptr); });
    return errors;
  }

 private:
  struct Progress {
    Read read;
    int pieces_left = 0;
    size_t bytes_left = 0;
    bool is_given_up = false;
  };

  struct Piece {
    int slot;
    FileRange range;
    std::byte* out;
  };

  void plan(const std::vector<Read>& reads) {
    // The system would clear a new slot's pages within the call, on this thread alone.
    helpers_.run(static_cast<int>(reads.size()), [&](int i) {
      touch_pages(reads[i].out, source_.expert_layout(reads[i].layer).slot_bytes, HostRegion::kGranule);
    });
    for (const Read& read : reads) {
      Progress progress{read};
      for (const auto& [range, at] : source_.plan_reads(read.layer, read.expert)) {
        // A file may end inside the last block.
        progress.bytes_left += std::min(range.bytes, subtract_or_zero(range.file->size(), range.offset));
        const size_t pieces = read.pace == Pace::kAtOnce ? 1 : divide_up(range.bytes, kPieceBytes);
        const size_t each = round_up(divide_up(range.bytes, pieces), kDiskBlock);
        for (size_t done = 0; done < range.bytes; done += each, ++progress.pieces_left) {
          const Piece piece{
              read.slot, {range.file, range.offset + done, std::min(each, range.bytes - done)}, read.out + at + done};
          read.pace == Pace::kYielding ? yielding_.push_back(piece) : start_piece(piece);
        }
      }
      if (progress.pieces_left > 0) {
        reads_[read.slot] = progress;
      } else {
        outcomes_.push_back(read_again(read));
      }
    }
  }

  std::vector<Piece> take_yielding(int slot) {
    const auto is_own = [&](const Piece& piece) { return piece.slot == slot; };
    std::vector<Piece> own;
    std::ranges::copy_if(yielding_, std::back_inserter(own), is_own);
    std::erase_if(yielding_, is_own);
    return own;
  }

  void start_piece(const Piece& piece) {
    last_tag_ = last_tag_ % std::numeric_limits<int>::max() + 1;
    ring_->start(piece.range, piece.out, last_tag_, ring_->under_way() >= kMostDirectParts);
    under_way_[last_tag_] = piece;
    bytes_under_way_ += piece.range.bytes;
  }

  void take_completions() {
    while (const std::optional<ReadRing::Completion> completion = ring_->collect()) {
      const Piece piece = under_way_.extract(completion->tag).mapped();
      bytes_under_way_ -= piece.range.bytes;
      end_piece(piece.slot, completion->bytes);
    }
  }

  void end_piece(int slot, size_t bytes) {
    Progress& progress = reads_.at(slot);
    progress.bytes_left -= bytes;
    if (--progress.pieces_left > 0) return;
    if (progress.is_given_up) {
      outcomes_.push_back({slot, std::make_exception_ptr(Error("the read of an expert was given up"))});
    } else {
      outcomes_.push_back(progress.bytes_left == 0 ? Outcome{slot, nullptr, true} : read_again(progress.read));
    }
    reads_.erase(slot);
  }

  // Finishes a short read, or names the cause.
  Outcome read_again(const Read& read) const {
    return {read.slot, error_of([&] { source_.read_expert(read.layer, read.expert, read.out); })};
  }

  const ModelSource& source_;
  std::unique_ptr<ReadRing> ring_;
  ThreadPool& helpers_;
  bool helpers_are_idle_;
  bool may_poll_;
  bool was_quick_ = true;  // Polling a slow disk would use up power for nothing.
  std::vector<Read> held_back_;
  std::unordered_map<int, Progress> reads_;  // By slot.
  std::deque<Piece> yielding_;
  std::unordered_map<int, Piece> under_way_;  // By tag.
  size_t bytes_under_way_ = 0;
  int last_tag_ = 0;
  std::deque<Outcome> outcomes_;
};

class PoolLoader final : public ExpertLoader {
 public:
  PoolLoader(const ModelSource& source, size_t bounce_bytes) : source_(source) {
    for (int i = 0; i < kPoolThreads; ++i) {
      std::byte* bounce = nullptr;
      if (bounce_bytes > 0) {
        bounces_.emplace_back(bounce_bytes).resize(bounce_bytes);
        bounce = bounces_.back().data();
      }
      threads_.emplace_back([this, bounce](const std::stop_token& stop) { work(stop, bounce); });
    }
  }

  void start(const Read& read) override {
    const std::scoped_lock lock(mutex_);
    reads_.push_back(read);
    read_added_.notify_one();
  }

  void wait() override {
    std::unique_lock lock(mutex_);
    outcome_added_.wait(lock, [&] { return !outcomes_.empty(); });
  }

  std::optional<Outcome> collect() override {
    const std::scoped_lock lock(mutex_);
    if (outcomes_.empty()) return std::nullopt;
    Outcome outcome = std::move(outcomes_.front());
    outcomes_.pop_front();
    return outcome;
  }

 private:
  void load(const Read& read, std::byte* bounce) const {
    source_.read_expert(read.layer, read.expert, bounce ? bounce : read.out);
    if (bounce) std::copy_n(bounce, source_.expert_layout(read.layer).bytes, read.out);
  }

  void work(const std::stop_token& stop, std::byte* bounce) {
    std::unique_lock lock(mutex_);
    while (read_added_.wait(lock, stop, [&] { return !reads_.empty(); }) && !stop.stop_requested()) {
      const Read read = reads_.front();
      reads_.pop_front();
      lock.unlock();
      Outcome outcome{read.slot, error_of([&] { load(read, bounce); })};
      lock.lock();
      outcomes_.push_back(std::move(outcome));
      outcome_added_.notify_one();
    }
  }

  const ModelSource& source_;
  std::mutex mutex_;
  std::condition_variable_any read_added_;
  std::condition_variable outcome_added_;
  std::deque<Read> reads_;
  std::deque<Outcome> outcomes_;
  std::deque<HostRegion> bounces_;
  std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<ExpertLoader> make_expert_loader(const ModelSource& source, const LoaderSettings& settings) {
  size_t parts = 0;
  const bool may_use_ring = settings.allows_ring && settings.bounce_bytes == 0;
  for (int layer = 0; may_use_ring && layer < std::ssize(source.config().layers); ++layer) {
    if (source.config().layers[layer].routed) parts = std::max(parts, source.plan_reads(layer, 0).size());
  }
  if (parts > 0) {
    const size_t cuts = source.largest_expert_bytes() / kPieceBytes + 1;
    if (auto ring = ReadRing::create(
            static_cast<int>(parts * ExpertLoader::kMaxReads + cuts * ExpertLoader::kMostReadsInPieces)))
      return std::make_unique<RingLoader>(source, std::move(ring), settings);
  }
  return std::make_unique<PoolLoader>(source, settings.bounce_bytes);
}

}  // namespace sluice
