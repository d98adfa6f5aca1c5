#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "service/reply.h"

namespace sluice {

// Carries a reply's events from the scheduler's thread to the client's, and never makes the scheduler wait.
class Channel {
 public:
  void send(ReplyEvent event);
  // Thrown by receive() after the events sent so far.
  void fail(std::exception_ptr error);
  std::optional<ReplyEvent> receive(std::chrono::milliseconds patience);

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<ReplyEvent> events_;
  std::exception_ptr error_;
};

}  // namespace sluice
