#include "experts/heat.h"

#include <algorithm>
#include <cmath>

#include "base/ranking.h"

namespace sluice {
namespace {

constexpr double kHalfLifeTokens = 8;
// Ranks count up to this many times a token's experts.
constexpr int kCountedRanks = 4;
constexpr double kNeverUsed = -1e9;

}  // namespace

ExpertHeat::ExpertHeat(int layers, int experts, int per_token)
    : experts_(experts),
      per_token_(per_token),
      counts_(static_cast<size_t>(layers) * experts),
      heats_(static_cast<size_t>(layers) * experts, kNeverUsed),
      tokens_seen_(layers),
      weights_(experts) {
  for (int rank = 0; rank < kCountedRanks * per_token; ++rank)
    credits_.push_back(1 / (1 + std::pow((rank + 0.5) / per_token, 3)));
}

double ExpertHeat::heat_after(int layer, int tokens) const {
  return static_cast<double>(tokens_seen_[layer] + tokens) / kHalfLifeTokens;
}

ExpertUse ExpertHeat::recall_earlier_runs(int layer, int expert, uint32_t count) {
  double& heat = heats_[layer * experts_ + expert];
  heat = std::max(heat, kNeverUsed / 2 + std::log2(count));
  return {expert, heat};
}

std::span<const ExpertUse> ExpertHeat::record(int layer, std::span<const int32_t> choices, RouterLogits last_logits) {
  const int tokens = static_cast<int>(choices.size()) / per_token_;
  const auto weight_of = [&](int token) { return std::exp2(std::max(-900.0, (token + 1 - tokens) / kHalfLifeTokens)); };
  const auto add = [&](int expert, double weight, std::vector<ExpertUse>& list) {
    if (weights_[expert] == 0) list.push_back({expert});
    weights_[expert] += weight;
  };
  uses_.clear();
  near_misses_.clear();
  for (int token = 0; token < tokens; ++token) {
    const double weight = weight_of(token);
    for (int rank = 0; const int32_t expert : choices.subspan(token * per_token_, per_token_)) {
      add(expert, weight * credits_[rank++], uses_);
      ++counts_[layer * experts_ + expert];
    }
  }
  for (int row = 0; row < last_logits.count; ++row) {
    const double weight = weight_of(tokens - last_logits.count + row);
    const std::vector<Ranked> ranked = find_largest(last_logits.row(row), credits_.size());
    for (size_t rank = per_token_; rank < ranked.size(); ++rank)
      add(ranked[rank].id, weight * credits_[rank], near_misses_);
  }
  const double now = heat_after(layer, tokens);
  tokens_seen_[layer] += tokens;
  for (std::vector<ExpertUse>* list : {&uses_, &near_misses_}) {
    for (ExpertUse& use : *list) {
      double& heat = heats_[layer * experts_ + use.id];
      use.heat = heat = now + std::log2(weights_[use.id] + std::exp2(heat - now));
      weights_[use.id] = 0;
    }
  }
  std::ranges::sort(uses_, {}, &ExpertUse::id);
  return uses_;
}

}  // namespace sluice
