#include "cli/chat/turn.h"

#include "base/io/console.h"
#include "cli/chat/answer_view.h"
#include "cli/chat/message_json.h"
#include "cli/chat/shell_tool.h"
#include "cli/report.h"
#include "terminal/screen_text.h"

namespace sluice::cli {
namespace {

// Faulty calls ask the user nothing, so nothing else would end a model's loop of them.
constexpr int kMaxFaultyRounds = 3;

const char* reason_of(const std::optional<Finished>& finished) {
  if (!finished) return "cancelled";
  return finished->ending == Ending::kLength ? "length" : finished->message.calls.empty() ? "stop" : "tool_calls";
}

class Turn {
 public:
  Turn(SavedChat& chat, Answerer& answerer, const TurnSettings& settings, bool may_withdraw = true)
      : chat_(chat), answerer_(answerer), settings_(settings), may_withdraw_(may_withdraw) {}

  bool run() {
    while (faulty_rounds_ < kMaxFaultyRounds) {
      const std::optional<Finished> finished = answer();
      if (!finished) return false;
      if (finished->message.calls.empty()) return true;
      if (!answer_calls(finished->message.calls)) return false;
    }
    fail("the model made {} faulty calls in a row", kMaxFaultyRounds);
  }

 private:
  ChatRequest request() const {
    ChatRequest request{.conversation = {.messages = chat_.messages(), .thinking = settings_.thinking},
                        .thinking_budget = settings_.thinking_budget,
                        .options = settings_.options};
    std::vector<Message>& messages = request.conversation.messages;
    if (!chat_.system().empty()) messages.insert(messages.begin(), {.role = Role::kSystem, .content = chat_.system()});
    if (settings_.shell_guard) request.conversation.tools = {shell_tool()};
    return request;
  }

  std::optional<Finished> answer() {
    AnswerView view({.shows_reasoning = settings_.shows_reasoning && !settings_.json, .shows_text = !settings_.json});
    std::optional<Finished> finished;
    try {
      finished = answerer_.answer(request(), [&view](const ReplyEvent& event) { view.show(event); });
    } catch (const Error& error) {
      keep_unfinished(view.message());
      view.finish();
      const auto* refusal = dynamic_cast<const Refusal*>(&error);
      if (!refusal || refusal->kind() != Refusal::Kind::kTooLong) throw;
      fail("the context is full ({}). {}", error.what(), ways_out());
    }
    if (finished) {
      // A command that was cut short may mean something else.
      if (finished->ending == Ending::kLength || !settings_.shell_guard) finished->message.calls.clear();
      finished->message.role = Role::kAssistant;
      chat_.add(finished->message);
    } else {
      keep_unfinished(view.message());
    }
    view.finish();
    if (settings_.json) print_answer(finished, view);
    tell_ending(finished);
    return finished;
  }

  void keep_unfinished(const Message& answer) {
    if (!answer.content.empty()) {
      chat_.add(answer);
    } else if (may_withdraw_ && chat_.messages().back().role == Role::kUser) {
      chat_.withdraw();
    }
  }

  std::string ways_out() const {
    const std::string resume = chat_.has_file() ? " and --resume " + chat_.id() : "";
    return fmt::format("The chat so far is kept: go on with a larger --max-context{}, or start anew with /clear",
                       resume);
  }

  void tell_ending(const std::optional<Finished>& finished) const {
    if (!finished) {
      return tell(chat_.messages().size() < messages_at_start_ ? "Stopped; the message is withdrawn." : "Stopped.");
    }
    const Usage& usage = finished->usage;
    tell(describe_usage(usage, answerer_.context()));
    if (finished->ending != Ending::kLength) return;
    if (usage.generated_tokens == settings_.options.max_tokens) {
      tell(fmt::format("The answer was cut off by --tokens {}.", usage.generated_tokens));
    } else {
      warn(fmt::format("the answer was cut off, since the context is full. {}", ways_out()));
    }
  }

  void print_answer(const std::optional<Finished>& finished, const AnswerView& view) const {
    const Message& message = finished ? finished->message : view.message();
    Json json{{"session", chat_.has_file() ? Json(chat_.id()) : Json()},
              {"text", message.content},
              {"reasoning", message.reasoning},
              {"finish_reason", reason_of(finished)},
              {"first_token_seconds", view.first_token_seconds()}};
    if (!message.calls.empty()) json["tool_calls"] = message_json(message)["tool_calls"];
    if (finished) json.update(usage_json(finished->usage));
    print_json(json);
  }

  bool answer_calls(const std::vector<ToolCall>& calls) {
    bool is_stopped = false;
    ++faulty_rounds_;
    for (const ToolCall& call : calls) {
      ToolResult result{ToolResult::Kind::kStopped, "Not run: the user stopped the turn."};
      if (!is_stopped && !stop_was_requested()) result = call_shell(call, *settings_.shell_guard);
      is_stopped = result.kind == ToolResult::Kind::kStopped;
      if (result.kind == ToolResult::Kind::kDecided) faulty_rounds_ = 0;
      chat_.add({.role = Role::kTool, .content = result.text, .call_id = call.id});
    }
    return !is_stopped;
  }

  SavedChat& chat_;
  Answerer& answerer_;
  const TurnSettings& settings_;
  const bool may_withdraw_;
  size_t messages_at_start_ = chat_.messages().size();
  int faulty_rounds_ = 0;
};

}  // namespace

bool take_turn(Message message, SavedChat& chat, Answerer& answerer, const TurnSettings& settings) {
  if (message.content.size() > kMaxMessageBytes)
    fail("the message is longer than the limit of {} MiB", kMaxMessageBytes / kMiB);
  chat.add(std::move(message));
  return Turn(chat, answerer, settings).run();
}

bool retry_turn(SavedChat& chat, Answerer& answerer, const TurnSettings& settings) {
  if (std::ranges::count(chat.messages(), Role::kUser, &Message::role) == 0)
    fail("there is no message to answer again");
  std::vector<Message> old_answer = chat.take_back_answer();
  const size_t asked = chat.messages().size();
  const auto restore = [&] {
    if (chat.messages().size() > asked) return;
    for (Message& message : old_answer) chat.add(std::move(message));
  };
  try {
    const bool has_ended = Turn(chat, answerer, settings, false).run();
    restore();
    return has_ended;
  } catch (const Error&) {
    restore();
    throw;
  }
}

}  // namespace sluice::cli
