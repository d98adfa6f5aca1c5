#pragma once

#include <atomic>
#include <climits>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "model/picture.h"

namespace sluice {

// How a conversation's next prompt is likely to begin.
struct ExpectedPrompt {
  std::vector<int32_t> tokens;
  std::vector<Picture> pictures;
};
using PromptForecast = std::function<std::vector<ExpectedPrompt>()>;

// A request as the scheduler sees it. The callbacks run on the scheduler's thread, and must not block.
class Job {
 public:
  enum class Outcome : uint8_t { kCompleted, kCancelled, kFailed, kClosed };

  virtual ~Job() = default;

  // Of the prompt. The first call comes when the work starts; inside a pass, `processed` is an estimate.
  virtual void on_progress(int cached, int processed) = 0;
  // Returns the next token, or nothing to end the job. It must end before the context does.
  virtual std::optional<int32_t> on_logits(std::span<const float> logits) = 0;
  // If `scores_prompt`: the logits after each of the prompt's tokens but the last, once each and in order.
  virtual void on_prompt_logits(int /*position*/, std::span<const float> /*logits*/) {}
  // The last call. `error` is set for kFailed.
  virtual void on_end(Outcome outcome, std::exception_ptr error) = 0;

  std::vector<int32_t> prompt;      // Not empty.
  std::vector<Picture> pictures;    // In the prompt, in order.
  std::vector<int> branch_points;   // Lengths of the prompt that later ones are likely to share.
  int shared_length = INT_MAX;      // The branch points up to here serve other conversations too.
  PromptForecast forecast;          // If it is set when the job completes, it is called in idle time.
  bool generates = true;            // Else it only reads the prompt's last logits.
  bool scores_prompt = false;       // Then no saved state can stand in for any of the prompt.
  bool reads_hidden_state = false;  // on_logits() gets that in place of the logits, and must end the job.
  std::atomic<bool> cancelled = false;
};

}  // namespace sluice
