#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "chat/conversation.h"
#include "engine/schedule/sampling_choices.h"
#include "model/picture.h"

namespace sluice {

constexpr int kMaxTopLogprobs = 20;
constexpr size_t kMaxStopStrings = 64;
constexpr size_t kMaxStopStringBytes = 4096;
// Of one request: texts to embed, documents to rank, or answers to write.
constexpr size_t kMaxBatchSize = 2048;

struct GenerationOptions {
  SamplingChoices sampling;
  std::optional<int> max_tokens;  // Reasoning included. Lowered to what the context leaves.
  std::vector<std::string> stop_strings;
  std::optional<int> top_logprobs;  // Asks for TokenLogprobs, each with this many alternatives.
  std::optional<Json> schema;       // Of the answer. {"type": "object"} is any JSON object.
  // Which of several answers to the same prompt this is. Each has a seed of its own, and they share the prompt's state.
  std::optional<int> choice;
};

struct ToolChoice {
  enum class Mode : uint8_t { kAuto, kNone, kRequired };
  Mode mode = Mode::kAuto;
  std::vector<std::string> names;  // Only these may be called; empty for all.
  bool parallel = true;
};

struct ChatRequest {
  Conversation conversation;
  ToolChoice tool_choice;
  std::optional<int> thinking_budget;  // In tokens.
  GenerationOptions options;
};

// Fill-in-the-middle: the prompt is the text before an editor's cursor. Control tokens in any of it stay text.
struct Infill {
  struct OtherFile {
    std::string name, text;
  };

  std::string suffix;  // The text after the cursor.
  std::vector<OtherFile> other_files;
  int least_indent = 0;               // The answer ends at a new line that is indented less.
  std::optional<double> max_seconds;  // From the first token. After that, the answer ends with its line.
};

// Raw completion, without the template. Control tokens in the text count, since the client is the template.
struct TextRequest {
  using Prompt = std::variant<std::string, std::vector<int32_t>>;

  Prompt prompt;
  GenerationOptions options;
  std::vector<Picture> pictures;  // Only in a prompt of tokens.
  // Runs on the engine's thread as each token is drawn, so it must not block.
  std::function<void(int32_t token, bool is_end)> on_token;
  bool may_think = false;        // The prompt is a chat that leaves room for reasoning, which is sampled differently.
  std::optional<Infill> infill;  // Only with a prompt of text.
  // With `top_logprobs`, the prompt's tokens get TokenLogprobs too, and so does an end token.
  bool scores_prompt = false;
};

// Generates nothing, and reads the logits of `candidates` as the answer's first token.
struct ChoiceRequest {
  std::vector<int32_t> prompt;
  std::vector<int> branch_points;  // Lengths that other prompts share.
  std::vector<int32_t> candidates;
  std::vector<Picture> pictures;  // As build_prompt() gave them.
};

struct EmbeddingRequest {
  std::vector<std::string> texts;
  std::optional<std::string> prompt_name;  // One of the model's own prompts, which goes before each text.
  std::optional<int> dimensions;           // Keeps only the first.
  bool normalizes = true;                  // To a length of 1.
  bool truncates = false;                  // Else a text that is too long is refused.
};

struct RerankRequest {
  std::string query;
  std::vector<std::string> documents;
  std::optional<std::string> instruction;  // What counts as relevant, for a model that can be told.
  bool truncates = false;
};

// A request that was not taken on.
class Refusal : public Error {
 public:
  enum class Kind : uint8_t {
    kInvalid,
    kTooLong,
    kBusy,  // The queue is full.
    kClosing,
  };

  Refusal(Kind kind, const std::string& message) : Error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Whatever goes wrong before a request is queued is the request's fault.
template <class Work>
auto or_refuse(const Work& work) {
  try {
    return work();
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    throw Refusal(Refusal::Kind::kInvalid, error.what());
  }
}

// Agents know this wording, and compact their history when they meet it.
inline void check_prompt_fits(size_t tokens, int context) {
  if (tokens <= static_cast<size_t>(context)) return;
  throw Refusal(Refusal::Kind::kTooLong, fmt::format("prompt is too long: {} tokens > {} maximum", tokens, context));
}

}  // namespace sluice
