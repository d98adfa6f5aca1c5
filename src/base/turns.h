#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "base/stopwatch.h"

namespace sluice {

// A mutex that threads get in the order in which they asked for it.
class Turns {
 public:
  void lock() { wait_for_turn(0); }
  // For work that can wait: is_awaited() does not count it.
  void lock_patiently() { wait_for_turn(1); }

  void unlock() {
    const std::lock_guard lock(mutex_);
    ++serving_;
    changed_.notify_all();
  }

  // These two are for the thread whose turn it is.
  bool is_awaited() const {
    const std::lock_guard lock(mutex_);
    return next_ticket_ > serving_ + 1 + patient_;
  }

  // Lets those who wait go first, once this turn has lasted so long.
  void pass_after(double seconds) {
    if (held_.seconds() < seconds) return;
    unlock();
    lock();
  }

 private:
  void wait_for_turn(int is_patient) {
    std::unique_lock lock(mutex_);
    const uint64_t ticket = next_ticket_++;
    patient_ += is_patient;
    changed_.wait(lock, [&] { return serving_ == ticket; });
    patient_ -= is_patient;
    held_ = {};
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t next_ticket_ = 0;
  uint64_t serving_ = 0;
  uint64_t patient_ = 0;
  Stopwatch held_;
};

}  // namespace sluice
