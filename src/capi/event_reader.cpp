#include "capi/event_reader.h"

#include <algorithm>

#include "api/openai/answer.h"
#include "base/stopwatch.h"

namespace sluice::capi {
namespace {

// The longest that cancel() waits for the reading thread.
constexpr int kSliceMilliseconds = 20;

Json logprob_json(const Logprob& token) { return {{"id", token.id}, {"logprob", token.logprob}}; }

Json finished_json(const Finished& finished, const api::ToolNames& custom_tools) {
  Json result = {{"message", api::openai::message_json(finished.message, custom_tools)},
                 {"finish_reason", api::openai::finish_reason(finished.ending)},
                 {"usage", api::openai::usage_json(finished.usage)}};
  for (const TokenLogprobs& token : finished.logprobs) {
    Json entry = logprob_json(token.chosen);
    for (const Logprob& other : token.top) entry["top_logprobs"].push_back(logprob_json(other));
    result["logprobs"].push_back(std::move(entry));
  }
  return result;
}

}  // namespace

EventReader::Describe describe_answer(api::ToolNames custom_tools) {
  return
      [tools = std::move(custom_tools)](const Finished& finished) { return json_text(finished_json(finished, tools)); };
}

const EventReader::Values& EventReader::values() {
  if (model_->service().model().task == ModelTask::kGenerate)
    throw Refusal(Refusal::Kind::kInvalid, "only the replies of sluice_embed() and sluice_rerank() have values");
  while (!done_) next(-1);
  return values_;
}

sluice_event EventReader::next(int timeout_ms) {
  if (done_) throw Refusal(Refusal::Kind::kInvalid, "the reply has ended");
  for (const Stopwatch waited;;) {
    const double left = timeout_ms < 0 ? kSliceMilliseconds : timeout_ms - waited.seconds() * 1000;
    const int patience = std::clamp(static_cast<int>(left) + (left > 0), 0, kSliceMilliseconds);
    if (std::optional<ReplyEvent> event = receive(std::chrono::milliseconds(patience))) {
      const sluice_event_kind kind = translate(std::move(*event));
      if (kind != SLUICE_EVENT_NONE) return {kind, text_.c_str(), text_.size()};
    } else if (left <= 0) {
      return {SLUICE_EVENT_NONE, "", 0};
    }
  }
}

void EventReader::cancel() {
  cancelled_ = true;
  const std::lock_guard lock(mutex_);
  reply_.reset();
}

std::optional<ReplyEvent> EventReader::receive(std::chrono::milliseconds patience) {
  const std::lock_guard lock(mutex_);
  if (cancelled_) throw Refusal(Refusal::Kind::kClosing, "the reply was cancelled");
  try {
    return reply_->next(patience);
  } catch (const Refusal& closing) {
    throw Refusal(closing.kind(), "the model was freed");
  }
}

// Calls and probabilities come only with the whole answer.
sluice_event_kind EventReader::translate(ReplyEvent event) {
  if (auto* delta = std::get_if<TextDelta>(&event)) {
    text_ = std::move(delta->text);
    return SLUICE_EVENT_TEXT;
  }
  if (auto* delta = std::get_if<ReasoningDelta>(&event)) {
    text_ = std::move(delta->text);
    return SLUICE_EVENT_REASONING;
  }
  if (const auto* progress = std::get_if<PromptProgress>(&event)) {
    text_ = json_text({{"total", progress->total}, {"cached", progress->cached}, {"processed", progress->processed}});
    return SLUICE_EVENT_PROGRESS;
  }
  const auto* finished = std::get_if<Finished>(&event);
  if (!finished) return SLUICE_EVENT_NONE;
  text_ = describe_(*finished);
  values_.rows = finished->outputs.size();
  for (const std::vector<float>& row : finished->outputs) values_.all.insert(values_.all.end(), row.begin(), row.end());
  done_ = true;
  return SLUICE_EVENT_DONE;
}

}  // namespace sluice::capi
