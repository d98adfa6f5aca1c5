#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "experts/store.h"

namespace sluice {

// How much each expert has been used lately: log2 of the sum of 2^(token index / half-life) over its uses.
// Unlike plain recency, this survives a cache smaller than one token's experts, and a prompt's pass over
// nearly all experts leaves just those that decoding the same tokens would have left.
class ExpertHeat {
 public:
  ExpertHeat(int layers, int experts);

  // `choices` holds `per_token` experts for each of a layer's next tokens. Returns the distinct ones, by id.
  std::span<const ExpertUse> record(int layer, std::span<const int32_t> choices, int per_token);
  ExpertUse current(int layer, int expert) const { return {expert, heats_[layer * experts_ + expert]}; }

  // How often each has been chosen, by layer and then expert.
  std::span<const uint32_t> counts() const { return counts_; }
  // For an expert that this run has not used: colder than any that it has.
  static double heat_from_earlier_runs(uint32_t count);

 private:
  int experts_;
  std::vector<uint32_t> counts_;
  std::vector<double> heats_;
  std::vector<int64_t> tokens_seen_;  // By layer.
  std::vector<double> weights_;       // By expert; zero between calls.
  std::vector<ExpertUse> uses_;
};

}  // namespace sluice
