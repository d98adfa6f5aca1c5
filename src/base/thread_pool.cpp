#include "base/thread_pool.h"

#include <utility>

#include "base/side_job.h"

namespace sluice {
namespace {

// Longer than the gaps between the steps of a pass. Spinning for longer would use up power, or a CPU quota.
constexpr double kSpinSeconds = 0.0003;
constexpr int kSpinsBeforeYield = 256;

// Spins briefly, then lets reader threads and other programs have the core.
template <class Condition>
bool spin_until(const Condition& condition) {
  for (int spin = 0; spin < kSpinsBeforeYield; ++spin) {
    if (condition()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++alarm_;
  alarm_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, FunctionRef<void(int)> task) {
  // A side job finds the workers busy with another step.
  if (count <= 1 || workers_.empty() || SideJob::is_being_called()) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  task_ = &task;
  count_ = count;
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_ = count;
  if (sleepers_ > 0) {
    ++alarm_;
    alarm_.notify_all();
  }
  // After the last task has been claimed, the side job would only delay the step's end.
  do {
    try {
      SideJob::call();
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
  } while (run_one_task() && unclaimed_.load(std::memory_order_relaxed) > 0);
  while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
  }
  if (!failure_) return;
  has_failed_ = false;
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

// A successful claim keeps the step alive, so task_ and count_ are read only after it.
bool ThreadPool::run_one_task() {
  const int left = unclaimed_.fetch_sub(1, std::memory_order_acquire);
  if (left <= 0) return false;
  try {
    (*task_)(count_ - left);
  } catch (...) {
    if (!has_failed_.exchange(true)) failure_ = std::current_exception();
  }
  unfinished_.fetch_sub(1, std::memory_order_release);
  return true;
}

void ThreadPool::work() {
  const auto is_needed = [&] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    while (run_one_task()) {
    }
    for (const Stopwatch idle; !spin_until(is_needed);) {
      if (idle.seconds() < kSpinSeconds || age_.seconds() < awake_until_) continue;
      const int alarm = alarm_;
      ++sleepers_;
      if (!is_needed()) alarm_.wait(alarm);
      --sleepers_;
      break;
    }
  }
}

}  // namespace sluice
