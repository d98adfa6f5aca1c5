#include "service/channel.h"

namespace sluice {

void Channel::send(ReplyEvent event) {
  const std::lock_guard lock(mutex_);
  events_.push_back(std::move(event));
  arrived_.notify_one();
}

void Channel::fail(std::exception_ptr error) {
  const std::lock_guard lock(mutex_);
  error_ = std::move(error);
  arrived_.notify_one();
}

std::optional<ReplyEvent> Channel::receive(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (!arrived_.wait_for(lock, patience, [&] { return !events_.empty() || error_; })) return std::nullopt;
  if (events_.empty()) std::rethrow_exception(error_);
  ReplyEvent event = std::move(events_.front());
  events_.pop_front();
  return event;
}

}  // namespace sluice
