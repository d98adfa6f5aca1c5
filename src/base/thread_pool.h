#pragma once

#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "base/function_ref.h"
#include "base/stopwatch.h"

namespace sluice {

// Fork and join for steps of a few microseconds. Workers spin between steps and sleep once the steps stop.
// A step ends when its tasks are done, so a worker that lost its core while idle delays nobody.
class ThreadPool {
 public:
  // `threads` counts the calling thread.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls task(0) to task(count - 1), roughly in that order. If tasks throw, so does this, once none runs.
  void run(int count, FunctionRef<void(int)> task);
  // Workers that have not gone to sleep spin for at least this long. Waking one takes longer than a short step.
  void stay_awake(double seconds) { awake_until_ = age_.seconds() + seconds; }

 private:
  bool run_one_task();
  void work();
  void stop();

  const FunctionRef<void(int)>* task_ = nullptr;
  int count_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<int> alarm_ = 0;
  std::atomic<bool> stopping_ = false;
  const Stopwatch age_;
  std::atomic<double> awake_until_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace sluice
