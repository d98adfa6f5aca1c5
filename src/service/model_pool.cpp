#include "service/model_pool.h"

#include <algorithm>
#include <cmath>

#include "base/io/file.h"
#include "base/os/system.h"
#include "model/weights.h"

namespace sluice {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kWaitingLook{100};
constexpr double kLongestSleepSeconds = 3600;
// Reading a config and a tokenizer takes this much for a moment, before any plan can count it.
constexpr size_t kOpeningBytes = 8 * kMiB, kOpeningBytesPerToken = 512;
// Growth below this is the heap's slack, which every plan has room for.
constexpr size_t kLeastDriverBytes = 16 * kMiB;

size_t opening_bytes(const ModelOffer& offer, const EngineOptions& options, const MemoryPool& memory) {
  size_t driver = 0;
  for (const Backend& gpu : gpu_backends()) {
    if (options.device != kCpuBackend && !memory.gpu() && gpu.is_worth_trying())
      driver = std::max(driver, gpu.least_budget_bytes / 2);
  }
  return kOpeningBytes + offer.vocabulary * kOpeningBytesPerToken + driver;
}

Refusal closing_refusal() { return {Refusal::Kind::kClosing, "the server is shutting down"}; }

size_t as_driver_bytes(size_t before, size_t after) { return after >= before + kLeastDriverBytes ? after - before : 0; }

}  // namespace

struct ModelPool::Entry {
  ModelOffer offer;
  std::unique_ptr<Service> service;  // Null until it is loaded, and while it is being unloaded.
  std::exception_ptr error;          // Of loading.
  int leases = 0;                    // Those who wait for the load have one too.
  Clock::time_point used_at;
  std::optional<double> keep_seconds;     // A request's, or else from the load on the offer's.
  const char* reason_to_leave = nullptr;  // With one, it takes no new requests.
  bool is_awaited = false;                // A running model waits for it to leave.
  bool is_unloading = false;
  std::optional<uint64_t> crowded_at;  // The count of departures before a load that found no room.
  size_t driver_bytes = 0;
  std::atomic<uint64_t> first_byte = 0, last_byte = 0;  // InputFile::bytes_read() before and after the dense weights.

  bool is_queued() const { return !service && !is_unloading; }
  double seconds_left() const {
    return keep_seconds.value_or(INFINITY) -
           (leases > 0 ? 0 : std::chrono::duration<double>(Clock::now() - used_at).count());
  }
  double progress() const {
    const uint64_t first = first_byte, last = last_byte;
    return last > first ? std::min(1.0, static_cast<double>(InputFile::bytes_read() - first) / (last - first)) : 0;
  }
};

// With the pool's mutex held.
ModelPool::Lease::Lease(ModelPool& pool, std::shared_ptr<Entry> entry, bool is_use)
    : pool_(pool), entry_(std::move(entry)), is_use_(is_use) {
  ++entry_->leases;
  if (is_use_) entry_->used_at = Clock::now();
}

ModelPool::Lease::~Lease() {
  const std::lock_guard lock(pool_.mutex_);
  if (is_use_) entry_->used_at = Clock::now();
  if (--entry_->leases == 0) pool_.changed_.notify_all();
}

Service& ModelPool::Lease::service() const { return *entry_->service; }

ModelPool::ModelPool(Settings settings)
    : settings_(std::move(settings)),
      budget_bytes_(host_budget(settings_.memory_bytes, 0).bytes),
      thread_([this] { run(); }) {}

ModelPool::~ModelPool() {
  describe_failure([this] { close(); });
}

std::unique_ptr<ModelPool::Lease> ModelPool::acquire(const ModelOffer& offer, std::optional<double> keep_seconds,
                                                     Waiting waiting) {
  std::unique_ptr<Lease> lease;  // Before the lock, since its end takes that too.
  Lock lock(mutex_);
  if (is_closing_) throw closing_refusal();
  std::shared_ptr<Entry> entry;
  for (const std::shared_ptr<Entry>& each : entries_) {
    if (each->offer.name() != offer.name() || each->reason_to_leave) continue;
    if (each->offer.changed_at == offer.changed_at) {
      entry = each;
    } else {
      each->reason_to_leave = "its files have changed";
    }
  }
  if (!entry) {
    entry = entries_.emplace_back(new Entry{.offer = offer});
    changed_.notify_all();
  }
  if (keep_seconds) entry->keep_seconds = keep_seconds;
  lease.reset(new Lease(*this, entry, true));
  wait(lock, waiting, [&] { return entry->service || entry->error; });
  if (entry->error) std::rethrow_exception(entry->error);
  return lease;
}

std::unique_ptr<ModelPool::Lease> ModelPool::peek(const std::string& name) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Entry> found;
  for (const std::shared_ptr<Entry>& each : entries_) {
    if (!each->service || (!name.empty() && each->offer.name() != name)) continue;
    if (!found || each->used_at > found->used_at) found = each;
  }
  return std::unique_ptr<Lease>(found ? new Lease(*this, found, false) : nullptr);
}

void ModelPool::unload(const std::string& name, Waiting waiting) {
  Lock lock(mutex_);
  std::vector<std::shared_ptr<Entry>> leaving;
  for (const std::shared_ptr<Entry>& each : entries_) {
    if (each->offer.name() == name) leaving.emplace_back(each)->reason_to_leave = "a client asked for that";
  }
  changed_.notify_all();
  wait(lock, waiting, [&] { return std::ranges::find_first_of(entries_, leaving) == entries_.end(); });
}

void ModelPool::borrow(size_t least, size_t most, Waiting waiting, FunctionRef<void(size_t)> work) {
  const std::shared_ptr<MemoryPool> pool = memory();
  std::optional<MemoryPool::Share> share;
  while (true) {
    std::unique_lock turn(pool->turns());
    const size_t room = pool->room_for(nullptr, MemoryPool::Tier::kHost);
    if (room >= least) share.emplace(*pool, std::clamp(room / 2, least, most));
    Lock lock(mutex_);
    turn.unlock();
    borrowers_ += share.has_value();
    if (share) break;
    if (!make_way_for(nullptr) && borrowers_ == 0)
      fail("--memory leaves less than the {} that this needs", describe_size(least));
    wait(lock, waiting, [this, before = departures_] { return departures_ != before; });
  }
  const auto give_back = [&](std::optional<MemoryPool::Share>* held) {
    release_free_memory();
    const std::lock_guard turn(pool->turns());
    held->reset();
    const std::lock_guard lock(mutex_);
    --borrowers_;
    ++departures_;
    changed_.notify_all();
  };
  const std::unique_ptr<std::optional<MemoryPool::Share>, decltype(give_back)> loan(&share, give_back);
  work(share->held_bytes(MemoryPool::Tier::kHost));
}

std::vector<ModelPool::Listed> ModelPool::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<const Entry*> entries;
  for (const std::shared_ptr<Entry>& each : entries_) {
    if (!each->is_unloading) entries.push_back(each.get());
  }
  std::ranges::sort(entries, std::greater(), &Entry::used_at);
  std::vector<Listed> listed;
  for (const Entry* entry : entries) {
    Listed& model =
        listed.emplace_back(Listed{entry->offer, State::kLoading, entry->progress(), entry->seconds_left()});
    if (!entry->service) continue;
    model.state = State::kLoaded;
    model.progress = 1;
    model.offer.description = entry->service->model();
    model.status = entry->service->status();
  }
  return listed;
}

void ModelPool::close() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(is_closing_, true)) return;
    changed_.notify_all();
  }
  thread_.join();
  // Nothing is added or removed any more.
  std::string failure;
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (entry->service) failure += describe_failure([&] { entry->service->close(); });
  }
  if (!failure.empty()) fail("{}", failure);
}

void ModelPool::wait(Lock& lock, Waiting waiting, FunctionRef<bool()> is_over) {
  while (!changed_.wait_for(lock, kWaitingLook, [&] { return is_closing_ || is_over(); })) {
    lock.unlock();
    waiting();
    lock.lock();
  }
  if (is_closing_) throw closing_refusal();
}

void ModelPool::run() {
  for (Lock lock(mutex_); !is_closing_;) {
    if (std::erase_if(entries_, [](const auto& each) { return each->is_queued() && each->leases == 0; }))
      changed_.notify_all();
    const auto unused = std::ranges::find_if(entries_, [](const auto& each) {
      return each->service && each->leases == 0 && (each->reason_to_leave || each->seconds_left() <= 0);
    });
    const auto queued = std::ranges::find_if(entries_, &Entry::is_queued);
    if (unused != entries_.end()) {
      unload(lock, std::shared_ptr(*unused));
    } else if (queued != entries_.end() && (*queued)->crowded_at != departures_) {
      load(lock, std::shared_ptr(*queued));
    } else {
      double seconds = kLongestSleepSeconds;
      for (const std::shared_ptr<Entry>& each : entries_) {
        if (each->service && each->leases == 0) seconds = std::min(seconds, each->seconds_left());
      }
      changed_.wait_for(lock, std::chrono::duration<double>(seconds));
    }
  }
}

void ModelPool::unload(Lock& lock, const std::shared_ptr<Entry>& entry) {
  if (!entry->reason_to_leave) entry->reason_to_leave = "it was idle";
  const std::string news = fmt::format("Unloaded {}, since {}.", entry->offer.name(), entry->reason_to_leave);
  entry->is_unloading = true;
  std::unique_ptr<Service> service = std::move(entry->service);
  const std::shared_ptr<MemoryPool> pool = memory_;
  lock.unlock();
  const std::string failure = describe_failure([&] { service->close(); });
  {
    const std::lock_guard turn(pool->turns());
    service.reset();
    release_free_memory();
    pool->count_driver(entry->driver_bytes);
  }
  settings_.tell(failure.empty() ? news : news + " " + failure);
  lock.lock();
  entries_.remove(entry);
  ++departures_;
  changed_.notify_all();
}

void ModelPool::load(Lock& lock, const std::shared_ptr<Entry>& entry) {
  const uint64_t departures = departures_;
  std::unique_ptr<Service> service;
  std::exception_ptr error;
  bool is_crowded_out = false;
  double usual_seconds = 0;
  is_loading_ = true;
  lock.unlock();
  try {
    usual_seconds = entry->offer.keep_seconds();
    service = open(*entry);
  } catch (const std::exception& failure) {
    is_crowded_out = dynamic_cast<const CrowdedOut*>(&failure) != nullptr;
    error = std::current_exception();
  }
  lock.lock();
  is_loading_ = false;
  if (is_crowded_out && (departures != departures_ || make_way_for(entry.get()) || borrowers_ > 0)) {
    entry->crowded_at = departures;
    return;
  }
  entry->service = std::move(service);
  entry->error = error;
  if (!entry->keep_seconds) entry->keep_seconds = usual_seconds;
  if (error) {
    entries_.remove(entry);
    ++departures_;
  }
  changed_.notify_all();
}

std::unique_ptr<Service> ModelPool::open(Entry& entry) {
  ServiceSettings settings = entry.offer.settings();
  const std::shared_ptr<MemoryPool> pool = memory();
  const std::lock_guard turn(pool->turns());
  EngineOptions& engine = settings.engine;
  engine.pool = pool;
  engine.expects_other_models = settings_.expects_several;
  if (settings_.memory_bytes)
    engine.memory_bytes = std::min(*settings_.memory_bytes, engine.memory_bytes.value_or(SIZE_MAX));
  engine.make_way = [this, &entry] {
    const std::lock_guard lock(mutex_);
    return is_loading_ || make_way_for(&entry);
  };
  settings.start_engine = [&entry, start = settings.start_engine](const ModelSource& source,
                                                                  const EngineOptions& options) {
    const size_t before_device = resident_bytes();
    entry.first_byte = InputFile::bytes_read();
    entry.last_byte = entry.first_byte + Weights::bytes(source);
    std::unique_ptr<Engine> started = start(source, options);
    entry.driver_bytes = as_driver_bytes(before_device, started->placement().plan.resident_bytes);
    return started;
  };
  // The others shrink for this share, and cannot grow again before the turn ends.
  if (!pool->is_empty()) const MemoryPool::Share for_a_moment(*pool, opening_bytes(entry.offer, engine, *pool));
  pool->start_opening();
  const size_t before = resident_bytes();
  try {
    std::unique_ptr<Service> service = open_service(entry.offer.location, std::move(settings));
    budget_bytes_ = pool->host().bytes;
    return service;
  } catch (const std::exception&) {
    entry.last_byte = 0;
    release_free_memory();
    pool->count_driver(as_driver_bytes(before, resident_bytes()));
    throw;
  }
}

// An automatic budget is measured anew whenever nothing uses it.
std::shared_ptr<MemoryPool> ModelPool::memory() {
  const std::lock_guard lock(mutex_);
  if (!memory_ || (!settings_.memory_bytes && memory_.use_count() == 1))
    memory_ = std::make_shared<MemoryPool>(host_budget(settings_.memory_bytes, settings_.reserved_bytes));
  return memory_;
}

// With the mutex held. False if no other model will leave.
bool ModelPool::make_way_for(const Entry* asker) {
  // Two running models must not wait for each other.
  if (asker && asker->is_awaited) return false;
  const auto rank = [](const Entry& entry) {
    return std::tuple(!entry.reason_to_leave, entry.leases > 0, entry.used_at);
  };
  Entry* chosen = nullptr;
  for (const std::shared_ptr<Entry>& each : entries_) {
    if (each.get() != asker && !each->is_queued() && (!chosen || rank(*each) < rank(*chosen))) chosen = each.get();
  }
  if (!chosen) return false;
  if (!chosen->reason_to_leave) chosen->reason_to_leave = "another model needed its memory";
  chosen->is_awaited |= asker && asker->service;
  changed_.notify_all();
  return true;
}

}  // namespace sluice
