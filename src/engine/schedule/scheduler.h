#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "engine/reuse/warm_start.h"
#include "engine/schedule/chunk_sizer.h"
#include "engine/schedule/preparer.h"
#include "engine/schedule/recent_samples.h"
#include "engine/schedule/speculator.h"
#include "engine/schedule/task.h"

namespace sluice {

// Runs jobs on a thread of its own, as many at once as the engine has sequences. All that decode share each pass;
// a prompt's chunks take turns with them. It uses the engine only in its pool's turn. Any thread may call.
class Scheduler {
 public:
  enum class Admission : uint8_t { kAccepted, kFull, kClosed };

  // What it is given must outlive it. `queue_length` jobs may wait beside those that run. `on_device_lost` is called
  // once, with the cause, on the scheduler's thread.
  Scheduler(Engine& engine, PrefixCache& cache, int queue_length, WarmStart* warm_start = nullptr,
            std::function<void(const std::string&)> on_device_lost = {});
  ~Scheduler() { close(); }

  Admission submit(std::shared_ptr<Job> job);
  SchedulerStatus status() const;
  // Ends all jobs, and returns once the prefix cache is on disk.
  void close();

 private:
  using Tasks = std::list<Task>;

  void run();
  bool wait_for_work(std::unique_lock<Turns>& turn);
  void spend_idle_time();
  bool lacks_room_alone(Task& task);
  bool has_news_besides(std::span<const int32_t> tokens) const;
  void end_tasks();
  void admit();
  bool must_let_prompt_finish(const Task& waiting) const;
  bool has_room_for(const Task& waiting) const;
  void start(Tasks::iterator waiting);
  void keep_state(Task& task);
  void suspend_newest();
  static Task& choose_prompt(std::span<Task* const> prompts);
  bool gives_way(Task& running, double seconds_so_far);
  void run_next_pass();
  void check_device_after_failures();
  void run_prompt_pass(Task& task);
  void run_decode_pass(std::span<Task* const> tasks);
  void note_token(Task& task, bool is_first);
  void publish();

  std::function<void(const std::string&)> on_device_lost_;
  uint64_t explained_failures_ = 0;
  bool is_device_lost_ = false;
  Engine& engine_;
  PrefixCache& cache_;
  WarmStart* warm_start_;
  const size_t capacity_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  Tasks submitted_;
  std::vector<std::shared_ptr<Job>> held_jobs_;  // All that have not ended.
  SchedulerStatus published_;
  Stopwatch since_published_;
  RecentSamples first_token_seconds_, token_gap_seconds_;
  uint64_t submitted_count_ = 0;
  std::atomic<bool> closing_ = false;
  std::once_flag joined_;

  // The thread's own.
  Tasks waiting_;
  Tasks running_;  // The oldest first.
  bool may_admit_ = false;
  bool awaits_room_ = false;  // Until another model is unloaded.
  IdleSequence idle_{cache_};
  Speculator speculator_{engine_};
  ChunkSizer chunk_sizer_;
  Preparer preparer_{engine_, cache_, idle_, chunk_sizer_};
  double decode_credit_seconds_ = 0;
  SchedulerStatus counts_;

  std::thread thread_;
};

}  // namespace sluice
