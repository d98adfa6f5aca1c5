#include "experts/host_store.h"

#include <algorithm>
#include <cmath>

namespace sluice {
namespace {

// Enough to keep a disk busy while one group is computed.
constexpr size_t kQueueDepth = 32;
// While reads wait their turn, groups stay small, since the queue is refilled only between groups.
constexpr size_t kGroupWhileReading = 16;
// A guess waits while this many reads are under way. A needed read overtakes only guesses that yield, and with one
// read the disk would rest before the next.
constexpr size_t kGuessDepth = 2, kYieldingGuessDepth = 3;
// A guess is read only if its chance is good enough. The more the engine waits for the disk, the more a wrong read
// delays it.
constexpr double kLeastChanceWithoutWaits = 0.35, kLeastChanceIfAlwaysWaiting = 0.8;

}  // namespace

HostStore::HostStore(const ModelSource& source, std::unique_ptr<Buffer> buffer, std::unique_ptr<ExpertLoader> loader,
                     Timeline* timeline)
    : source_(source), table_(source, std::move(buffer)), loader_(std::move(loader)), timeline_(timeline) {}

void HostStore::resize(int slots) {
  if (slots < table_.size() || (slots > table_.size() && table_.moves_on_resize())) {
    guesses_.clear();
    release_prefetched();
    for (collect_reads(); !reading_.empty(); collect_reads()) wait_for_disk();
  }
  table_.resize(slots);
}

void HostStore::preload() {
  table_.fill_in_order();
  for (int layer = 0; layer < std::ssize(source_.config().layers); ++layer) {
    ExpertRequest request(*this, layer, all_experts(source_.config(), layer));
    while (!request.wait_next().empty()) {
    }
  }
  table_.note_if_in_order();
}

void HostStore::prefetch(int layer, std::span<const ExpertUse> uses) {
  guesses_.clear();
  release_prefetched([&](int other) { return other != layer; });
  collect_reads();
  for (int slot = 0; table_.holds_everything() && table_.has_unfinished() && slot < table_.size(); ++slot) {
    if (table_.is_unfinished(slot)) finish({&slot, 1});
  }
  prefetch_early(layer, uses);
}

void HostStore::prefetch_early(int layer, std::span<const ExpertUse> uses) {
  // In a full cache, a prompt's first prefetches evict experts that its later layers need.
  if (is_tended_ && !table_.has_empty_slot()) {
    guesses_.clear();
    for (const ExpertUse& use : uses) guesses_.push_back({layer, use, 1, true});
    return start_guessed_reads();
  }
  if (!waiting_.empty()) return;
  for (const ExpertUse& use : uses) {
    if (!table_.find(layer, use.id) && !start_prefetch(layer, use)) break;
  }
  submit();
}

void HostStore::expect(std::span<const ExpertGuess> guesses) {
  expect_after_request(guesses);
  keep_disk_busy();
}

void HostStore::expect_after_request(std::span<const ExpertGuess> guesses) {
  wait_share_.note_layer();
  const double least_chance = std::lerp(kLeastChanceWithoutWaits, kLeastChanceIfAlwaysWaiting, wait_share_.value());
  guesses_.clear();
  std::ranges::copy_if(guesses, std::back_inserter(guesses_),
                       [&](const ExpertGuess& guess) { return guess.chance >= least_chance; });
}

void HostStore::open(int layer, std::span<const ExpertUse> uses, CountLeftInRam /*count_left*/) {
  layer_ = layer;
  undelivered_ = static_cast<int>(uses.size());
  for (const ExpertUse& use : uses) {
    const std::optional<int> slot = table_.find(layer, use.id);
    const bool was_cached = slot && std::ranges::find(prefetched_, *slot, &Prefetched::slot) == prefetched_.end();
    ++(was_cached ? counts_.hits : counts_.misses);
    if (!slot) {
      waiting_.push_back(use);
      continue;
    }
    table_.pin(*slot, use.heat);
    if (const auto read = reading_.find(*slot); read != reading_.end()) {
      table_.unpin(*slot);  // The read's own pin passes to the request.
      read->second = use.id;
      loader_->hurry(*slot);
      adopted_.push_back(use);
    } else if (table_.is_unfinished(*slot)) {
      landed_.push_back({use.id, *slot});
      adopted_.push_back(use);
    } else {
      ready_.push_back({use.id, *slot});
    }
  }
  std::erase_if(guesses_, [&](const ExpertGuess& guess) { return guess.layer <= layer; });
  for (const Prefetched& one : prefetched_) {
    if (one.layer <= layer) given_up_bytes_ += loader_->give_up(one.slot);
  }
  release_prefetched([&](int other) { return other <= layer; });
  keep_disk_busy();
}

ExpertGroup HostStore::next() {
  release(delivered_);
  views_.clear();
  if (undelivered_ == 0) return {};
  for (keep_disk_busy(); ready_.empty(); keep_disk_busy()) {
    if (!landed_.empty()) {
      finish_landed();
    } else if (!finish_a_prefetched()) {
      wait_for_disk();
    }
  }
  while (!ready_.empty() && (waiting_.empty() || views_.size() < kGroupWhileReading)) {
    views_.push_back({ready_.front().id, table_.place(ready_.front().slot)});
    delivered_.push_back(ready_.front().slot);
    ready_.pop_front();
    --undelivered_;
  }
  return {views_};
}

void HostStore::close() noexcept {
  release(delivered_);
  for (std::deque<Held>* experts : {&landed_, &ready_}) {
    for (const Held& held : *experts) table_.unpin(held.slot);
    experts->clear();
  }
  for (auto& [slot, wanted_as] : reading_) wanted_as.reset();
  waiting_.clear();
  adopted_.clear();
  undelivered_ = 0;
}

std::optional<int> HostStore::start_read(int layer, ExpertUse use, bool is_prefetch, bool may_yield) {
  const std::optional<int> slot = table_.claim(layer, use);
  if (!slot) return std::nullopt;
  if (timeline_) timeline_->begin_read(*slot, layer, use.id, is_prefetch);
  using enum ExpertLoader::Pace;
  const bool is_paced = has_paces() && reading_.size() < ExpertLoader::kMostReadsInPieces;
  loader_->start({layer, use.id, table_.address(*slot), *slot,
                  !is_paced   ? kAtOnce
                  : may_yield ? kYielding
                              : kInPieces});
  reading_[*slot] = std::nullopt;
  const size_t bytes = source_.expert_layout(layer).bytes;
  counts_.disk_bytes += subtract_or_zero(bytes, given_up_bytes_);
  given_up_bytes_ = subtract_or_zero(given_up_bytes_, bytes);
  return slot;
}

// Half the cache stays free of prefetched experts, for the experts that turn out to be needed.
bool HostStore::start_prefetch(int layer, ExpertUse use, bool may_yield) {
  if (std::ssize(prefetched_) >= table_.size_for(layer) / 2 || reading_.size() >= ExpertLoader::kMaxReads) return false;
  const std::optional<int> slot = start_read(layer, use, true, may_yield);
  if (!slot) return false;
  table_.pin(*slot, use.heat);
  prefetched_.push_back({layer, *slot});
  return true;
}

void HostStore::start_needed_reads() {
  while (!waiting_.empty() && reading_.size() < kQueueDepth) {
    if (const std::optional<int> slot = start_read(layer_, waiting_.front(), false)) {
      reading_[*slot] = waiting_.front().id;
      waiting_.pop_front();
    } else if (prefetched_.empty()) {
      break;
    } else {
      release_prefetched();  // They may hold the only slots that are large enough.
    }
  }
}

void HostStore::start_guessed_reads() {
  const size_t depth = has_paces() ? kYieldingGuessDepth : kGuessDepth;
  for (; waiting_.empty() && !guesses_.empty(); guesses_.pop_front()) {
    const ExpertGuess& guess = guesses_.front();
    if (table_.find(guess.layer, guess.use.id)) continue;
    if (reading_.size() >= (guess.is_as_good_as_needed ? kQueueDepth : depth)) break;
    if (!start_prefetch(guess.layer, guess.use, !guess.is_as_good_as_needed)) break;
  }
}

// All arrivals come first, so that the reads that replace them go out in one system call.
void HostStore::keep_disk_busy() {
  collect_reads();
  start_needed_reads();
  start_guessed_reads();
  submit();
}

// A slot's first read has its pages cleared, which the helpers can share only between their steps.
void HostStore::submit() {
  if (!is_tended_ || table_.has_empty_slot()) loader_->submit();
}

void HostStore::set_tended(bool is_tended) {
  is_tended_ = is_tended;
  guesses_.clear();
}

// While a request has experts to come, its own calls collect the reads, since their errors are the request's.
void HostStore::tend() {
  if (undelivered_ == 0 && !guesses_.empty() && guesses_.front().is_as_good_as_needed) {
    collect_reads();
    start_guessed_reads();
  }
  loader_->submit();
}

void HostStore::wait_for_disk() {
  const Timeline::Span span(timeline_, Activity::kDiskWait, "waiting for the disk");
  const Stopwatch waiting;
  loader_->wait();
  wait_share_.note_wait(waiting.seconds());
}

void HostStore::collect_reads() {
  while (const std::optional<ExpertLoader::Outcome> outcome = loader_->collect()) {
    const int slot = outcome->slot;
    if (timeline_) timeline_->end_read(slot);
    const std::optional<int> wanted_as = reading_.extract(slot).mapped();
    table_.set_unfinished(slot, outcome->is_unfinished);
    if (wanted_as && !outcome->error) {
      (outcome->is_unfinished ? landed_ : ready_).push_back({*wanted_as, slot});
      continue;
    }
    if (outcome->error) table_.forget(slot);
    table_.unpin(slot);
    if (wanted_as) fail_or_read_again(*wanted_as, outcome->error);
  }
}

void HostStore::finish_landed() {
  std::vector<int> slots(std::min(landed_.size(), kGroupWhileReading));
  for (size_t i = 0; i < slots.size(); ++i) slots[i] = landed_[i].slot;
  const std::vector<std::exception_ptr> errors = finish(slots);
  std::vector<std::pair<int, std::exception_ptr>> failures;
  for (const std::exception_ptr& error : errors) {
    const Held held = landed_.front();
    landed_.pop_front();
    if (error) {
      table_.unpin(held.slot);
      failures.emplace_back(held.id, error);
    } else {
      ready_.push_back(held);
    }
  }
  for (const auto& [id, error] : failures) fail_or_read_again(id, error);
}

bool HostStore::finish_a_prefetched() {
  const auto found = std::ranges::find_if(prefetched_, [&](Prefetched one) { return table_.is_unfinished(one.slot); });
  if (found == prefetched_.end()) return false;
  const int slot = found->slot;
  finish({&slot, 1});
  return true;
}

// A slot that fails is empty afterwards.
std::vector<std::exception_ptr> HostStore::finish(std::span<const int> slots) {
  const Timeline::Span span(timeline_, Activity::kReadHandling, "checking");
  std::vector<ExpertLoader::Read> reads;
  for (const int slot : slots) {
    const SlotTable::Occupant held = table_.occupant(slot);
    reads.push_back({held.layer, held.use.id, table_.address(slot), slot});
  }
  std::vector<std::exception_ptr> errors = loader_->finish(reads);
  for (size_t i = 0; i < slots.size(); ++i)
    errors[i] ? table_.forget(slots[i]) : table_.set_unfinished(slots[i], false);
  return errors;
}

// A prefetch that failed is read again, and reported, only if it is ever needed.
void HostStore::fail_or_read_again(int id, const std::exception_ptr& error) {
  const auto adopted = std::ranges::find(adopted_, id, &ExpertUse::id);
  if (adopted == adopted_.end()) std::rethrow_exception(error);
  waiting_.push_back(*adopted);
  adopted_.erase(adopted);
}

void HostStore::release_prefetched(FunctionRef<bool(int layer)> which) {
  std::erase_if(prefetched_, [&](Prefetched one) {
    if (which(one.layer)) table_.unpin(one.slot);
    return which(one.layer);
  });
}

void HostStore::release_prefetched() {
  release_prefetched([](int /*layer*/) { return true; });
}

void HostStore::release(std::vector<int>& slots) {
  for (const int slot : slots) table_.unpin(slot);
  slots.clear();
}

}  // namespace sluice
