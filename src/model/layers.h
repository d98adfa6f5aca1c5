#pragma once

#include "base/timeline.h"
#include "experts/heat.h"
#include "experts/store.h"
#include "model/cpu_experts.h"
#include "model/pass.h"
#include "model/weights.h"

namespace sluice {

// A model's layers, written once for every architecture, back end and kind of batch.
class Layers {
 public:
  // `store` is null for a model without experts.
  Layers(const ModelSource& source, Backend& backend, const StateLayout& layout, ExpertStore* store,
         Timeline& timeline);

  const Weights& weights() const { return weights_; }
  const ExpertHeat& heat() const { return heat_; }
  bool are_resident() const { return !store_ || store_->resident(0).all; }
  // From then on, decode steps leave this share of a GPU's misses to `cpu`, which must outlive them.
  void share_misses(CpuExperts& cpu, double share);

  // All rows of the pass through one layer. False if it was cancelled.
  bool run(const Pass& pass, const Layer& layer);
  // One slice through all layers where nothing can miss, so that the host only queues operations.
  void run_resident(const Pass& pass, Follower* follower);
  // Advances the delta nets over guesses that turned out right, from the inputs that the pass has logged.
  void keep_guesses(const Pass& pass, std::span<const Segment> guesses);

 private:
  void mix(const Pass& pass, const Layer& layer, Slice slice, bool is_normed = false);
  void save_states(const Pass& pass, const Layer& layer, const Slicing::Part& part);
  void start_feed_forward(const Pass& pass, const Layer& layer);
  // Also norms the result for `next`, if there is one.
  bool mix_experts(const Pass& pass, const Layer& layer, const Layer* next = nullptr);
  void prefetch_experts(const Pass& pass, const Layer& layer);
  Rows projected_rows(const Pass& pass, const Layer& layer, Slice slice) const;

  const ModelSource& source_;
  const ModelConfig& config_;
  Backend& backend_;
  ExpertStore* store_;
  Timeline& timeline_;
  size_t delta_layer_bytes_;
  Weights weights_;
  ExpertHeat heat_;
  CpuExperts* cpu_experts_ = nullptr;
  double cpu_share_ = 0;
};

}  // namespace sluice
