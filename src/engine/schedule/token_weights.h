#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace sluice {

// A whole vocabulary's probabilities, not divided by their sum, for drawing without ranking them: sorting flat logits
// takes as long as 40 of a GPU's decode steps. A drawn token that a cut would have dropped takes all that rank lower
// out of play, and the next draw is among the rest. That keeps the distribution, and seldom takes more than a few
// rounds.
class TokenWeights {
 public:
  // Of the tokens in play.
  struct Totals {
    double weight = 0;
    int count = 0;
  };

  // The largest logit, `peak`, gets a weight of 1. All that reach `least` are in play. Returns the weight of all.
  double weigh(std::span<const float> logits, float peak, float temperature, float least);
  // `share` is from 0 to 1.
  int32_t draw(double share) const;
  // Leaves in play only what ranks higher than this token. Ties go to the lower id.
  Totals keep_above(int32_t token);
  // Whether the `count` heaviest of all tokens weigh more than `weight`. `in_play` is from keep_above(), and fewer.
  bool heaviest_exceed(int count, double weight, Totals in_play) const;

 private:
  static constexpr int kBlockTokens = 1024;

  float least_for(int token) const;
  int block_end(int block) const;
  Totals tally(int first, int end, float least) const;

  std::vector<float> weights_;
  std::vector<Totals> blocks_;
  float least_ = 0;
  int32_t ties_end_ = 0;  // From this token on, a weight has to exceed least_.
};

}  // namespace sluice
