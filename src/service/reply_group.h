#pragma once

#include <functional>
#include <list>

#include "service/reply.h"

namespace sluice {

// Several replies that are read as one. Only a few are under way at a time, so a large group does not fill the queue,
// and other requests get their turns. Its last event is a Finished with the usage of all.
class ReplyGroup final : public Reply {
 public:
  struct Plan {
    size_t count = 1;
    size_t choices = 1;  // This many in a row have the same prompt. The first processes it for all.
    int at_once = 1;
    std::function<std::unique_ptr<Reply>(size_t index)> start;
    // Gets each member's last event. It may add to the group's own.
    std::function<void(size_t index, Finished member, Finished& whole)> on_finished;
  };

  // Starts the first member, and throws what that does.
  explicit ReplyGroup(Plan plan);

  // Of the prompts that have been started.
  int prompt_tokens() const override { return prompt_tokens_; }
  std::optional<ReplyEvent> next(std::chrono::milliseconds patience) override;
  // The member that the last event came from.
  size_t source() const { return source_; }

 private:
  struct Member {
    size_t index;
    std::unique_ptr<Reply> reply;
    bool holds_up_choices;  // Until it is past its prompt.
  };

  void start_one();
  void start_more();
  std::optional<ReplyEvent> take(std::list<Member>::iterator member, ReplyEvent event);

  Plan plan_;
  std::list<Member> running_;
  size_t started_ = 0, source_ = 0;
  int prompt_tokens_ = 0;
  Finished whole_;
};

}  // namespace sluice
