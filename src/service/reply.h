#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "chat/conversation.h"
#include "chat/events.h"

namespace sluice {

// Comes when the work starts, and several times a minute until the prompt is done.
struct PromptProgress {
  int total = 0;
  int cached = 0;
  int processed = 0;  // Includes the cached tokens. An estimate while a pass runs.
  double seconds = 0;
};

struct Logprob {
  int32_t id = 0;
  std::string bytes;   // Need not be whole characters.
  double logprob = 0;  // Not a number for a prompt's first token.
};

// Of each token after the reasoning, before the events that it causes. From the model's own distribution.
struct TokenLogprobs {
  Logprob chosen;
  std::vector<Logprob> top;
};

enum class Ending : uint8_t { kEndOfTurn, kStopString, kToolCalls, kLength };

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;     // Of the prompt's.
  int generated_tokens = 0;  // With the end token, if the model wrote one.
  int reasoning_tokens = 0;  // Of the generated ones.
  double queue_seconds = 0;
  double prompt_seconds = 0;
  double decode_seconds = 0;
};

// The last event. It repeats the whole answer, so a client that does not stream needs no other.
struct Finished {
  Ending ending = Ending::kEndOfTurn;
  std::string stop_string;
  Message message;
  bool last_call_is_cut = false;  // Then the ending is kLength.
  bool breaks_schema = false;     // Only inside a SchemaViolation.
  std::vector<TokenLogprobs> logprobs;
  std::vector<float> candidate_logits;  // For a ChoiceRequest.
  // For each text of an EmbeddingRequest its vector, and for each document of a RerankRequest one logit.
  std::vector<std::vector<float>> outputs;
  Usage usage;
};

// Comes in place of Finished if the answer breaks a part of its schema that sampling could not enforce.
class SchemaViolation : public Error {
 public:
  SchemaViolation(const std::string& flaw, Finished answer)
      : Error("the answer does not fit its JSON Schema: " + flaw),
        answer_(std::make_shared<const Finished>(std::move(answer))) {}
  const Finished& answer() const { return *answer_; }

 private:
  std::shared_ptr<const Finished> answer_;
};

using ReplyEvent =
    std::variant<PromptProgress, TokenLogprobs, ReasoningDelta, TextDelta, CallStart, CallDelta, CallEnd, Finished>;

// An answer on its way. Dropping it cancels the work; what was processed by then stays in the prefix cache.
class Reply {
 public:
  virtual ~Reply() = default;

  virtual int prompt_tokens() const = 0;
  // Nothing if no event came in time. Throws Error if the work failed, and Refusal if the service closed.
  virtual std::optional<ReplyEvent> next(std::chrono::milliseconds patience) = 0;
};

}  // namespace sluice
