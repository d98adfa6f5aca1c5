#include "service/encoder_queue.h"

#include <atomic>

#include "base/stopwatch.h"
#include "service/channel.h"
#include "service/retrieval_inputs.h"

namespace sluice {

struct EncoderQueue::Request {
  Work work;
  int tokens = 0;
  size_t bytes = 0;
  size_t taken = 0;  // Inputs that have gone into a batch.
  Finished result;
  std::exception_ptr error;
  Channel channel;
  Stopwatch since_submitted;
  std::atomic<bool> cancelled = false;
};

class EncoderQueue::RequestReply final : public Reply {
 public:
  explicit RequestReply(std::shared_ptr<Request> request) : request_(std::move(request)) {}
  ~RequestReply() override { request_->cancelled = true; }

  int prompt_tokens() const override { return request_->tokens; }
  std::optional<ReplyEvent> next(std::chrono::milliseconds patience) override {
    return request_->channel.receive(patience);
  }

 private:
  std::shared_ptr<Request> request_;
};

EncoderQueue::EncoderQueue(TextEncoder& encoder) : encoder_(encoder), thread_([this] { run(); }) {}

std::unique_ptr<Reply> EncoderQueue::submit(Work work) {
  constexpr size_t kBytesPerInput = 128;  // Of the vectors themselves, and their allocations.
  const auto request = std::make_shared<Request>();
  for (const EncoderInput& input : work.inputs) request->tokens += static_cast<int>(input.tokens.size());
  request->bytes = sizeof(Request) + kKiB + sizeof(int32_t) * request->tokens +
                   work.inputs.size() * (kBytesPerInput + sizeof(float) * work.output_width);
  if (request->bytes > kBytes) {
    throw Refusal(Refusal::Kind::kInvalid, fmt::format("the request's tokens and results would take more than {}; "
                                                       "send fewer texts at a time",
                                                       describe_size(kBytes)));
  }
  request->result.outputs.resize(work.inputs.size());
  request->work = std::move(work);

  const std::lock_guard lock(mutex_);
  if (closing_) throw Refusal(Refusal::Kind::kClosing, "the server is shutting down");
  if (held_bytes_ + request->bytes > kBytes)
    throw Refusal(Refusal::Kind::kBusy, "the server is overloaded: its queue of texts is full");
  held_bytes_ += request->bytes;
  ++counts_.requests.submitted;
  requests_.push_back(request);
  wake_.notify_one();
  return std::make_unique<RequestReply>(request);
}

SchedulerStatus EncoderQueue::status() const {
  const std::lock_guard lock(mutex_);
  SchedulerStatus status = counts_;
  SchedulerStatus::Requests& counts = status.requests;
  for (const auto& request : requests_) {
    ++(request->taken > 0 ? counts.prefilling : counts.queued);
    if (request->taken == 0)
      counts.oldest_wait_seconds = std::max(counts.oldest_wait_seconds, request->since_submitted.seconds());
  }
  return status;
}

void EncoderQueue::close() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  wake_.notify_one();
  std::call_once(joined_, [this] { thread_.join(); });
}

void EncoderQueue::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] { return closing_ || !requests_.empty(); });
    end_requests();
    if (closing_) return;
    const std::vector<Place> batch = choose_batch();
    if (batch.empty()) continue;
    lock.unlock();
    const Stopwatch stopwatch;
    run_batch(batch);
    lock.lock();
    counts_.work.prompt_seconds += stopwatch.seconds();
  }
}

// It stops at the first input that does not fit. That one begins the next batch, so none is passed over for ever.
std::vector<EncoderQueue::Place> EncoderQueue::choose_batch() {
  std::vector<Place> batch;
  size_t rows = 0;
  for (size_t exhausted = 0; exhausted < requests_.size();) {
    Request& request = *requests_.front();
    if (request.taken == request.work.inputs.size()) {
      ++exhausted;
    } else {
      const size_t tokens = request.work.inputs[request.taken].tokens.size();
      if (rows + tokens > static_cast<size_t>(encoder_.batch_rows())) break;
      if (request.taken == 0) request.result.usage.queue_seconds = request.since_submitted.seconds();
      batch.push_back({&request, request.taken++});
      rows += tokens;
      exhausted = 0;
    }
    requests_.splice(requests_.end(), requests_, requests_.begin());
  }
  counts_.work.prompt_tokens += rows;
  return batch;
}

void EncoderQueue::run_batch(std::span<const Place> batch) try {
  std::vector<const EncoderInput*> inputs;
  for (const auto& [request, index] : batch) inputs.push_back(&request->work.inputs[index]);
  std::vector<std::vector<float>> outputs = encoder_.run(inputs);
  for (size_t i = 0; i < batch.size(); ++i) {
    Request& request = *batch[i].request;
    try {
      finish_output(outputs[i], request.work.output_width, request.work.normalizes);
      request.result.outputs[batch[i].index] = outputs[i];  // A copy has no room for the dropped dimensions.
    } catch (const Error&) {
      request.error = std::current_exception();
    }
  }
} catch (const std::exception& cause) {
  for (const Place& place : batch) place.request->error = std::make_exception_ptr(Error(cause.what()));
}

void EncoderQueue::end_requests() {
  requests_.remove_if([&](const std::shared_ptr<Request>& request) {
    if (request->error) {
      ++counts_.requests.failed;
      request->channel.fail(request->error);
    } else if (request->taken == request->work.inputs.size()) {
      ++counts_.requests.completed;
      Usage& usage = request->result.usage;
      usage.prompt_tokens = request->tokens;
      usage.prompt_seconds = request->since_submitted.seconds() - usage.queue_seconds;
      request->channel.send(std::move(request->result));
    } else if (request->cancelled || closing_) {
      ++counts_.requests.cancelled;
      request->channel.fail(std::make_exception_ptr(Refusal(Refusal::Kind::kClosing, "the server is shutting down")));
    } else {
      return false;
    }
    held_bytes_ -= request->bytes;
    return true;
  });
}

}  // namespace sluice
