#pragma once

#include <functional>

namespace sluice {

// Work for one thread, which would leave a ThreadPool's workers idle if it were done between their steps. While this
// lives, the thread that made it calls the job during each step that has several tasks: once the workers have started,
// and again between its own tasks. So the job should return at once if it has nothing to do. If it throws, so does the
// step.
class SideJob {
 public:
  explicit SideJob(std::function<void()> job);
  SideJob(const SideJob&) = delete;
  SideJob& operator=(const SideJob&) = delete;
  ~SideJob();

  // The latest of this thread's, if it has any.
  static void call();
  static bool is_being_called();

 private:
  std::function<void()> job_;
  SideJob* earlier_;
  bool is_being_called_ = false;
};

}  // namespace sluice
