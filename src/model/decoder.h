#pragma once

#include <vector>

#include "base/timeline.h"
#include "experts/heat.h"
#include "experts/store.h"
#include "model/batch.h"
#include "model/embedding.h"
#include "model/pass_layout.h"
#include "model/rotary.h"
#include "model/weights.h"

namespace sluice {

// The forward pass, written once for every architecture, back end and kind of batch. It takes all rows through
// one layer before the next, so a pass reads each expert at most once.
class Decoder {
 public:
  // `store` is null for a model without experts.
  Decoder(const ModelSource& source, Backend& backend, ExpertStore* store, EmbeddingPlace embedding_place,
          Timeline& timeline);

  const ExpertHeat& heat() const { return heat_; }

  // `workspace` must hold a Workspace for the batch's rows. Returns false if the pass was cancelled.
  // Then, or if it throws, the batch's sequences are left half advanced, and not intact.
  bool forward(const Batch& batch, const EmbeddedPictures& embedded, std::byte* workspace);

 private:
  struct Pass;

  std::vector<Segment> open_sequences(const Batch& batch);
  void write_inputs(const Pass& pass, const EmbeddedPictures& embedded);
  bool is_resident() const;
  void run_resident_layers(const Pass& pass);
  bool run_layer(const Pass& pass, const Layer& layer);
  void mix(const Pass& pass, const Layer& layer, Slice slice);
  void save_states(const Pass& pass, const Layer& layer, const Slicing::Part& part);
  void start_feed_forward(const Pass& pass, const Layer& layer);
  bool mix_experts(const Pass& pass, const Layer& layer);
  void prefetch_experts(const Pass& pass, const Layer& layer);
  void emit_logits(const Pass& pass);

  const ModelSource& source_;
  const ModelConfig& config_;
  Backend& backend_;
  ExpertStore* store_;
  Timeline& timeline_;
  StateLayout state_layout_;
  Weights weights_;
  Embedding embedding_;
  ExpertHeat heat_;
  Rotary rotary_;
  std::vector<float> staging_;
};

}  // namespace sluice
