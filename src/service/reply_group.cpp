#include "service/reply_group.h"

#include <algorithm>
#include <thread>

#include "service/request.h"

namespace sluice {
namespace {

// A thread can wait for only one reply, so it looks at the others this often.
constexpr std::chrono::milliseconds kGroupLookInterval{2};

}  // namespace

ReplyGroup::ReplyGroup(Plan plan) : plan_(std::move(plan)) {
  if (plan_.count > 0) start_one();
}

void ReplyGroup::start_one() {
  const bool is_first_choice = started_ % plan_.choices == 0;
  running_.push_back({started_, plan_.start(started_), is_first_choice && plan_.choices > 1});
  if (is_first_choice) prompt_tokens_ += running_.back().reply->prompt_tokens();
  ++started_;
}

void ReplyGroup::start_more() try {
  while (started_ < plan_.count && std::ssize(running_) < plan_.at_once &&
         std::ranges::none_of(running_, &Member::holds_up_choices))
    start_one();
} catch (const Refusal& refusal) {
  // The group was taken on, so it waits for a place.
  if (refusal.kind() != Refusal::Kind::kBusy) throw;
  if (running_.empty()) std::this_thread::sleep_for(10 * kGroupLookInterval);
}

std::optional<ReplyEvent> ReplyGroup::next(std::chrono::milliseconds patience) {
  using namespace std::chrono;
  const steady_clock::time_point deadline = steady_clock::now() + patience;
  do {
    start_more();
    if (running_.empty() && started_ == plan_.count) return std::move(whole_);
    // All are asked without waiting, and then the last is waited for. One that has spoken goes to the back.
    for (auto member = running_.begin(); member != running_.end(); ++member) {
      milliseconds wait{0};
      if (std::next(member) == running_.end()) {
        wait = std::max(wait, ceil<milliseconds>(deadline - steady_clock::now()));
        if (running_.size() > 1) wait = std::min(wait, kGroupLookInterval);
      }
      std::optional<ReplyEvent> event = member->reply->next(wait);
      if (!event) continue;
      running_.splice(running_.end(), running_, member);
      if (std::optional<ReplyEvent> shown = take(member, *std::move(event))) return shown;
      break;
    }
  } while (steady_clock::now() < deadline);
  return std::nullopt;
}

std::optional<ReplyEvent> ReplyGroup::take(std::list<Member>::iterator member, ReplyEvent event) {
  source_ = member->index;
  const auto* progress = std::get_if<PromptProgress>(&event);
  if (!progress || progress->processed == progress->total) member->holds_up_choices = false;
  auto* finished = std::get_if<Finished>(&event);
  if (!finished) return event;

  running_.erase(member);
  const Usage& own = finished->usage;
  Usage& total = whole_.usage;
  total.generated_tokens += own.generated_tokens;
  total.reasoning_tokens += own.reasoning_tokens;
  total.decode_seconds += own.decode_seconds;
  if (source_ % plan_.choices == 0) {
    total.prompt_tokens += own.prompt_tokens;
    total.cached_tokens += own.cached_tokens;
    total.prompt_seconds += own.prompt_seconds;
  }
  if (source_ == 0) total.queue_seconds = own.queue_seconds;
  plan_.on_finished(source_, std::move(*finished), whole_);
  return std::nullopt;
}

}  // namespace sluice
