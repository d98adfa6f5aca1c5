#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <span>
#include <unordered_map>
#include <vector>

namespace sluice {

// The defaults leave the model's distribution as it is.
struct SamplingSettings {
  float temperature = 1;  // 0 is greedy.
  int top_k = 0;          // 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;  // These two count generated tokens only, as OpenAI's do.
  float frequency_penalty = 0;
  float repetition_penalty = 1;  // This one counts the prompt too, as transformers' does.
  uint64_t seed = 0;
  std::map<int32_t, float> logit_bias;
  // If set, all three penalties count this many of the last tokens, of the prompt too, as Ollama's and llama.cpp's do.
  std::optional<int> penalty_window;
};

// Applies the bias, the penalties, temperature, top-k, top-p and min-p, in transformers' order.
class Sampler {
 public:
  Sampler(const SamplingSettings& settings, std::span<const int32_t> prompt);

  // Draws a token, and counts it for the penalties.
  int32_t sample(std::span<const float> logits);

 private:
  std::span<const float> penalize(std::span<const float> logits);
  int32_t draw_ranked(std::span<const float> logits);
  int32_t draw_unranked(std::span<const float> logits);
  double draw_share();
  void count_for_penalties(int32_t token);

  SamplingSettings settings_;
  std::mt19937_64 random_;
  std::unordered_map<int32_t, int> times_counted_;  // 0 for tokens that only the repetition penalty counts.
  std::deque<int32_t> window_;
  std::vector<float> penalized_;
};

// log(sum(exp(logits))). Fails if the logits are not finite numbers.
double log_sum_exp(std::span<const float> logits);

}  // namespace sluice
