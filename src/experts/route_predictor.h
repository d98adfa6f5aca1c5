#pragma once

#include <array>
#include <vector>

#include "experts/heat.h"

namespace sluice {

// Says how likely each expert is to be chosen. A layer changes the residual stream little, so a router that is asked
// early names most of them. Its usual error is learned as the tokens go by: the mean is taken off, and the spread turns
// an expert's margin into a chance.
class RoutePredictor {
 public:
  // A router is asked just before its own layer's mixer, which is a lead of 0, and up to this many layers earlier.
  static constexpr int kMostLead = 2;

  RoutePredictor(const ExpertHeat& heat, int layers, int experts, int per_token);

  // Adds to `guesses`.
  void predict(int layer, int lead, RouterLogits early, std::vector<ExpertGuess>& guesses);
  // With what the router has said in the end.
  void learn(int layer, RouterLogits logits);

 private:
  // Of one layer and lead.
  struct Errors {
    std::vector<float> means;  // By expert.
    float variance = 0;
  };

  struct Prediction {
    int layer = -1;
    std::vector<float> logits;  // [row][expert], corrected.
  };

  Errors& errors(int layer, int lead) { return errors_[layer * kLeads + lead]; }
  Prediction& prediction(int layer, int lead) { return predictions_[layer % kLeads * kLeads + lead]; }

  static constexpr int kLeads = kMostLead + 1;

  const ExpertHeat& heat_;
  size_t experts_;
  size_t per_token_;
  std::vector<Errors> errors_;
  std::array<Prediction, size_t{kLeads} * kLeads> predictions_;  // That wait for their layer.
};

}  // namespace sluice
