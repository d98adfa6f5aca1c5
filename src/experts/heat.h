#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "experts/router_logits.h"
#include "experts/store.h"

namespace sluice {

// How much each expert has been used lately: log2 of the sum of 2^(token index / half-life) over its uses.
// A use counts by the expert's rank, and so does a near miss, since a router's scores change little between tokens.
// Unlike plain recency, this survives a cache smaller than one token's experts, and a prompt's pass over
// nearly all experts leaves just those that decoding the same tokens would have left.
class ExpertHeat {
 public:
  // Before these, a token's near misses have cooled too much to matter.
  static constexpr int kMostLogitRows = 64;

  ExpertHeat(int layers, int experts, int per_token);

  // `choices` holds the experts of each of a layer's next tokens, best first. Returns the distinct ones, by id.
  std::span<const ExpertUse> record(int layer, std::span<const int32_t> choices, RouterLogits last_logits);
  // The others whose heat that call has changed.
  std::span<const ExpertUse> near_misses() const { return near_misses_; }
  // Before a pass. One that was cancelled has left its later layers behind, and their experts would seem old for ever.
  void align_layers() { std::ranges::fill(tokens_seen_, std::ranges::max(tokens_seen_)); }
  // That of an expert which only the last of so many further tokens chooses.
  double heat_after(int layer, int tokens) const;
  ExpertUse current(int layer, int expert) const { return {expert, heats_[layer * experts_ + expert]}; }

  // How often each has been chosen, by layer and then expert.
  std::span<const uint32_t> counts() const { return counts_; }
  // For an expert that this run has not used: colder than any that it has.
  ExpertUse recall_earlier_runs(int layer, int expert, uint32_t count);

 private:
  int experts_;
  int per_token_;
  std::vector<double> credits_;  // By rank.
  std::vector<uint32_t> counts_;
  std::vector<double> heats_;
  std::vector<int64_t> tokens_seen_;  // By layer.
  std::vector<double> weights_;       // By expert; zero between calls.
  std::vector<ExpertUse> uses_, near_misses_;
};

}  // namespace sluice
