#pragma once

#include <vector>

#include "model/embedding.h"
#include "model/layers.h"
#include "model/rotary.h"
#include "model/row_writer.h"

namespace sluice {

// The forward pass, from tokens to logits. It takes all rows through one layer before the next, so a pass reads
// each expert at most once.
class Decoder {
 public:
  // `store` is null for a model without experts.
  Decoder(const ModelSource& source, Backend& backend, const StateLayout& layout, ExpertStore* store,
          EmbeddingPlace embedding_place, Timeline& timeline);

  const ExpertHeat& heat() const { return layers_.heat(); }
  void share_misses(CpuExperts& cpu, double share) { layers_.share_misses(cpu, share); }
  // What drafters borrow.
  const Weights& weights() const { return layers_.weights(); }
  Embedding& embedding() { return embedding_; }
  RowWriter& writer() { return writer_; }

  // `workspace` must hold a Workspace for the batch, and after it what the follower needs, if there is one.
  // Returns false if the pass was cancelled. Then, or if it throws, the batch's sequences are not intact.
  bool forward(const Batch& batch, const EmbeddedPictures& embedded, Follower* follower, std::byte* workspace);

 private:
  std::vector<Segment> open_sequences(const Batch& batch);
  void write_inputs(const Pass& pass, const EmbeddedPictures& embedded);
  bool run_layers(const Pass& pass, Follower* follower);
  void emit_logits(const Pass& pass);
  void drop_wrong_guesses(const Pass& pass, std::span<Segment> segments);

  const ModelConfig& config_;
  Backend& backend_;
  Timeline& timeline_;
  size_t recurrent_bytes_;
  Layers layers_;
  Embedding embedding_;
  Rotary rotary_;
  RowWriter writer_;
};

}  // namespace sluice
