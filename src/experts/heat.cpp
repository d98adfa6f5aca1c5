#include "experts/heat.h"

#include <algorithm>
#include <cmath>

namespace sluice {
namespace {

constexpr double kHalfLifeTokens = 8;
constexpr double kNeverUsed = -1e9;

}  // namespace

ExpertHeat::ExpertHeat(int layers, int experts)
    : experts_(experts),
      counts_(static_cast<size_t>(layers) * experts),
      heats_(static_cast<size_t>(layers) * experts, kNeverUsed),
      tokens_seen_(layers),
      weights_(experts) {}

double ExpertHeat::heat_from_earlier_runs(uint32_t count) { return kNeverUsed / 2 + std::log2(count); }

std::span<const ExpertUse> ExpertHeat::record(int layer, std::span<const int32_t> choices, int per_token) {
  const int tokens = static_cast<int>(choices.size()) / per_token;
  uses_.clear();
  for (int token = 0; token < tokens; ++token) {
    const double weight = std::exp2(std::max(-1000.0, (token + 1 - tokens) / kHalfLifeTokens));
    for (const int32_t expert : choices.subspan(token * per_token, per_token)) {
      if (weights_[expert] == 0) uses_.push_back({expert});
      weights_[expert] += weight;
      ++counts_[layer * experts_ + expert];
    }
  }
  const double now = static_cast<double>(tokens_seen_[layer] += tokens) / kHalfLifeTokens;
  for (ExpertUse& use : uses_) {
    double& heat = heats_[layer * experts_ + use.id];
    use.heat = heat = now + std::log2(weights_[use.id] + std::exp2(heat - now));
    weights_[use.id] = 0;
  }
  std::ranges::sort(uses_, {}, &ExpertUse::id);
  return uses_;
}

}  // namespace sluice
