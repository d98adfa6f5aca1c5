#include "experts/route_predictor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/ranking.h"

namespace sluice {
namespace {

// The weight of the latest token.
constexpr float kMeanRate = 0.1F, kVarianceRate = 0.2F;
// With this factor, a sigmoid is within 0.01 of the normal distribution's integral.
constexpr float kSigmoidToNormal = 1.7F;

}  // namespace

RoutePredictor::RoutePredictor(const ExpertHeat& heat, int layers, int experts, int per_token)
    : heat_(heat),
      experts_(experts),
      per_token_(per_token),
      errors_(static_cast<size_t>(layers) * kLeads, {std::vector<float>(experts)}) {}

void RoutePredictor::predict(int layer, int lead, RouterLogits early, std::vector<ExpertGuess>& guesses) {
  const Errors& usual = errors(layer, lead);
  Prediction& kept = prediction(layer, lead);
  kept.layer = layer;
  kept.logits.resize(early.count * experts_);
  const auto first_guess = std::ssize(guesses);
  for (int row = 0; row < early.count; ++row) {
    const std::span logits = std::span(kept.logits).subspan(row * experts_, experts_);
    std::ranges::transform(early.row(row), usual.means, logits.begin(), std::plus());
    const std::vector<Ranked> ranked = find_largest(logits, per_token_ + per_token_ / 2 + 1);
    if (ranked.size() <= per_token_ || usual.variance == 0) continue;
    const float cut = (ranked[per_token_ - 1].value + ranked[per_token_].value) / 2;
    const float slope = kSigmoidToNormal / std::sqrt(usual.variance);
    for (const Ranked& expert : ranked) {
      auto guess = std::find_if(guesses.begin() + first_guess, guesses.end(),
                                [&](const ExpertGuess& other) { return other.use.id == expert.id; });
      if (guess == guesses.end()) guess = guesses.insert(guess, {layer, heat_.current(layer, expert.id)});
      // Any of the rows may choose it.
      const float chance = 1 / (1 + std::exp(slope * (cut - expert.value)));
      if (!std::isnan(chance)) guess->chance += (1 - guess->chance) * chance;
    }
  }
}

void RoutePredictor::learn(int layer, RouterLogits logits) {
  for (int lead = 0; lead < kLeads; ++lead) {
    Prediction& made = prediction(layer, lead);
    if (std::exchange(made.layer, -1) != layer || made.logits.size() != logits.count * experts_) continue;
    Errors& usual = errors(layer, lead);
    const auto all = static_cast<float>(made.logits.size());
    float variance = 0;
    for (int row = 0; row < logits.count; ++row) {
      const float* actual = logits.row(row).data();
      const float* predicted = &made.logits[row * experts_];
      float sum = 0, squares = 0;
      for (size_t id = 0; id < experts_; ++id) {
        const float error = actual[id] - predicted[id];
        sum += error, squares += error * error;
        usual.means[id] += kMeanRate / static_cast<float>(logits.count) * error;
      }
      // A shift of all logits changes no choice.
      variance += (squares - sum * sum / static_cast<float>(experts_)) / all;
    }
    variance = std::max(variance, std::numeric_limits<float>::min());
    usual.variance += (usual.variance == 0 ? 1 : kVarianceRate) * (variance - usual.variance);
    if (!std::isfinite(usual.variance)) usual = {std::vector<float>(experts_)};
  }
}

}  // namespace sluice
