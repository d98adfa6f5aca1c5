#pragma once

#include <vector>

#include "backend/device.h"
#include "experts/route_predictor.h"

namespace sluice {

// Decides when predicting a decode step's routes is worth its cost on this machine, how far ahead, and in which order
// the predicted experts should be read.
class ExpertGuesser {
 public:
  ExpertGuesser(const ModelSource& source, const ExpertHeat& heat, MemoryKind memory, ThreadPool& threads);

  // How many routers are asked before a mixer, its own layer's included.
  int leads() const { return leads_; }
  bool is_worthwhile() const { return reads_often_; }
  // For each layer that streams, with all that has been read so far.
  void note_layer(int layer, uint64_t disk_bytes);

  // `early` has `rows` rows for each lead. The most urgent guess comes first.
  std::vector<ExpertGuess> guess(int layer, int rows, RouterLogits early);
  void learn(int layer, RouterLogits logits) { predictor_.learn(layer, logits); }

 private:
  const ModelSource& source_;
  RoutePredictor predictor_;
  bool is_beside_gpu_;
  bool has_few_cores_;
  int leads_;
  uint64_t seen_disk_bytes_ = 0;
  double reads_in_a_layer_ = 1;  // Lately, and counted up to 1.
  bool reads_often_ = true;
};

}  // namespace sluice
