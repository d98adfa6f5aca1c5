#include "experts/loader.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "base/read_ring.h"

namespace sluice {
namespace {

class RingLoader final : public ExpertLoader {
 public:
  RingLoader(const ModelSource& source, std::unique_ptr<ReadRing> ring) : source_(source), ring_(std::move(ring)) {}

  void start(const Read& read) override {
    reads_[read.slot] = read;
    ring_->start(source_.locate_expert(read.layer, read.expert), read.out, read.slot);
  }

  void wait() override { ring_->wait(); }

  std::optional<Outcome> collect() override {
    const std::optional<ReadRing::Completion> completion = ring_->collect();
    if (!completion) return std::nullopt;
    const Read read = reads_.extract(completion->tag).mapped();
    try {
      if (completion->bytes == source_.expert_layout(read.layer).bytes) {
        source_.check_expert(read.layer, read.expert, read.out);
      } else {
        source_.read_expert(read.layer, read.expert, read.out);  // Finishes a short read, or names the cause.
      }
    } catch (...) {
      return Outcome{read.slot, std::current_exception()};
    }
    return Outcome{read.slot};
  }

 private:
  const ModelSource& source_;
  std::unique_ptr<ReadRing> ring_;
  std::unordered_map<int, Read> reads_;
};

class PoolLoader final : public ExpertLoader {
 public:
  explicit PoolLoader(const ModelSource& source) : source_(source) {
    for (int i = 0; i < kPoolThreads; ++i) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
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
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (read_added_.wait(lock, stop, [&] { return !reads_.empty(); }) && !stop.stop_requested()) {
      const Read read = reads_.front();
      reads_.pop_front();
      lock.unlock();
      Outcome outcome{read.slot};
      try {
        source_.read_expert(read.layer, read.expert, read.out);
      } catch (...) {
        outcome.error = std::current_exception();
      }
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
  std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<ExpertLoader> make_expert_loader(const ModelSource& source, bool allow_ring) {
  if (allow_ring && source.locate_expert(0, 0).file) {
    if (auto ring = ReadRing::create(ExpertLoader::kMaxReads))
      return std::make_unique<RingLoader>(source, std::move(ring));
  }
  return std::make_unique<PoolLoader>(source);
}

}  // namespace sluice
