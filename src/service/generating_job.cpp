#include "service/generating_job.h"

#include <algorithm>
#include <cmath>

#include "base/ranking.h"

namespace sluice {

GeneratingJob::GeneratingJob(std::vector<int32_t> tokens, const GenerationPlan& plan,
                             std::unique_ptr<Constraint> constraint)
    : plan_(plan), sampler_(plan.sampling, tokens), constraint_(std::move(constraint)) {
  prompt = std::move(tokens);
}

bool GeneratingJob::is_end(int32_t token) const { return std::ranges::count(plan_.end_tokens, token) > 0; }

std::span<float> GeneratingJob::copy_of(std::span<const float> logits) {
  if (logits.data() != masked_.data()) masked_.assign(logits.begin(), logits.end());
  return masked_;
}

std::span<const float> GeneratingJob::without(std::span<const float> logits, int32_t token) {
  const std::span<float> copy = copy_of(logits);
  if (token < std::ssize(copy)) copy[token] = -INFINITY;
  return copy;
}

int32_t GeneratingJob::draw_constrained(std::span<const float> logits) {
  if (!constraint_) return sampler_.sample(logits);
  const std::span<float> allowed = copy_of(logits);
  constraint_->mask(allowed);
  const int32_t token = sampler_.sample(allowed);
  if (is_end(token)) {
    schema_flaw_ = constraint_->find_flaw();
  } else {
    constraint_->accept(token);
  }
  return token;
}

void GeneratingJob::report_logprobs(int32_t token, std::span<const float> logits) {
  if (!plan_.top_logprobs) return;
  const double total = log_sum_exp(logits);
  const auto describe = [&](int32_t id) {
    return Logprob{id, std::string(plan_.tokenizer.piece(id)), logits[id] - total};
  };
  TokenLogprobs entry{describe(token)};
  if (*plan_.top_logprobs > 0) {
    for (const Ranked& other : find_largest(logits, *plan_.top_logprobs)) entry.top.push_back(describe(other.id));
  }
  result_.logprobs.push_back(entry);
  channel_.send(std::move(entry));
}

TextJob::TextJob(std::vector<int32_t> tokens, const GenerationPlan& plan, const TextRequest& request,
                 std::unique_ptr<Constraint> constraint)
    : GeneratingJob(std::move(tokens), plan, std::move(constraint)),
      stream_(request.options.stop_strings),
      on_token_(request.on_token) {
  pictures = request.pictures;
  result_.message.role = Role::kAssistant;
  if (request.infill) line_limits_.emplace(*request.infill);
  scores_prompt = request.scores_prompt && plan.top_logprobs;
  if (!scores_prompt) return;
  // Nothing predicts the first token.
  result_.logprobs.push_back({{prompt[0], std::string(plan.tokenizer.piece(prompt[0])), NAN}});
  channel_.send(result_.logprobs.back());
}

void TextJob::on_prompt_logits(int position, std::span<const float> logits) {
  report_logprobs(prompt[position + 1], logits);
}

std::optional<int32_t> TextJob::advance(std::span<const float> logits) {
  if (is_out_of_tokens()) return finish(Ending::kLength);
  const int32_t token = draw_constrained(logits);
  ++result_.usage.generated_tokens;
  if (on_token_) on_token_(token, is_end(token));
  // Evaluation harnesses ask for one token after the prompt, and drop the last entry unseen.
  if (!is_end(token) || scores_prompt) report_logprobs(token, logits);
  if (is_end(token)) return finish(Ending::kEndOfTurn);
  const std::string_view piece = plan_.tokenizer.piece(token);
  const size_t kept = line_limits_ ? line_limits_->take(piece) : piece.size();
  show(stream_.push(piece.substr(0, kept)));
  if (kept < piece.size()) return finish(Ending::kEndOfTurn);
  if (stream_.stopped() || is_out_of_tokens()) return finish(Ending::kLength);
  return token;
}

std::nullopt_t TextJob::finish(Ending ending) {
  show(stream_.finish());
  result_.ending = stream_.stopped() ? Ending::kStopString : ending;
  result_.stop_string = stream_.stop_string();
  return std::nullopt;
}

void TextJob::show(std::string text) {
  result_.message.content += text;
  if (!text.empty()) channel_.send(TextDelta{std::move(text)});
}

}  // namespace sluice
