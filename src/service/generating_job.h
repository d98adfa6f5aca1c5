#pragma once

#include "chat/constraint.h"
#include "engine/schedule/sampler.h"
#include "service/infill.h"
#include "service/reply_job.h"
#include "service/request.h"
#include "text/text_stream.h"
#include "text/tokenizer.h"

namespace sluice {

// How a request draws its tokens, with the model's defaults filled in.
struct GenerationPlan {
  const Tokenizer& tokenizer;
  std::span<const int32_t> end_tokens;
  SamplingSettings sampling;
  int max_tokens;
  std::optional<int> top_logprobs;
};

class GeneratingJob : public ReplyJob {
 protected:
  GeneratingJob(std::vector<int32_t> tokens, const GenerationPlan& plan, std::unique_ptr<Constraint> constraint);

  bool is_end(int32_t token) const;
  bool is_out_of_tokens() const { return result_.usage.generated_tokens >= plan_.max_tokens; }
  // The result is valid until the next call of either.
  std::span<const float> without(std::span<const float> logits, int32_t token);
  int32_t draw_constrained(std::span<const float> logits);
  void report_logprobs(int32_t token, std::span<const float> logits);

  GenerationPlan plan_;
  Sampler sampler_;
  std::unique_ptr<Constraint> constraint_;  // May be null.

 private:
  std::span<float> copy_of(std::span<const float> logits);

  std::vector<float> masked_;
};

// Continues raw text.
class TextJob final : public GeneratingJob {
 public:
  TextJob(std::vector<int32_t> tokens, const GenerationPlan& plan, const TextRequest& request,
          std::unique_ptr<Constraint> constraint);

 private:
  void on_prompt_logits(int position, std::span<const float> logits) override;
  std::optional<int32_t> advance(std::span<const float> logits) override;
  std::nullopt_t finish(Ending ending);
  void show(std::string text);

  TextStream stream_;
  std::optional<LineLimits> line_limits_;
  decltype(TextRequest::on_token) on_token_;
};

}  // namespace sluice
