#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "engine/schedule/scheduler_status.h"
#include "model/text_encoder.h"
#include "service/reply.h"

namespace sluice {

// Runs an encoder on a thread of its own. Each batch takes inputs from the waiting requests in turn, so small requests
// share a batch and do not wait for a large one to end. Any thread may call.
class EncoderQueue {
 public:
  // For the tokens and the results of the requests that it holds.
  static constexpr size_t kBytes = 24 * kMiB;

  struct Work {
    std::vector<EncoderInput> inputs;
    int output_width;  // How many of each result's values are kept.
    bool normalizes;
  };

  explicit EncoderQueue(TextEncoder& encoder);
  ~EncoderQueue() { close(); }

  // Throws Refusal.
  std::unique_ptr<Reply> submit(Work work);
  // Only the counts of requests and of work.
  SchedulerStatus status() const;
  // Ends all replies.
  void close();

 private:
  struct Request;
  class RequestReply;
  struct Place {
    Request* request;
    size_t index;
  };

  void run();
  std::vector<Place> choose_batch();
  void run_batch(std::span<const Place> batch);
  void end_requests();

  TextEncoder& encoder_;
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::list<std::shared_ptr<Request>> requests_;  // The next in turn first.
  size_t held_bytes_ = 0;
  SchedulerStatus counts_;
  bool closing_ = false;
  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace sluice
