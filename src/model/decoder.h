#pragma once

#include <vector>

#include "model/embedding.h"
#include "model/layers.h"
#include "model/ngram_table.h"
#include "model/pass.h"
#include "model/rotary.h"
#include "model/row_writer.h"

namespace sluice {

// The forward pass, from tokens to logits. It takes all rows through one layer before the next, so a pass reads
// each expert at most once.
class Decoder {
 public:
  Decoder(const LayerContext& context, ThreadPool& threads, EmbeddingPlace embedding_place);

  // What drafters borrow.
  const Norm& final_norm() const { return layers_.network->final_norm; }
  const Projection& head() const { return layers_.network->head; }
  Embedding& embedding() { return embedding_; }
  RowWriter& writer() { return writer_; }
  // The logits of normed rows, with the stride of `out`. They are valid until the next operation.
  const float* run_head(Path path, Rows normed, Rows out);

  // `workspace` must hold a Workspace for the batch, and after it what the observer needs, if there is one.
  // Returns false if the pass was cancelled. Then, or if it throws, the batch's sequences are not intact.
  bool forward(const Batch& batch, const EmbeddedPictures& embedded, PassObserver* observer, Ref<std::byte> workspace);

 private:
  std::vector<Segment> open_sequences(const Batch& batch) const;
  void start_reading_ngrams(const Batch& batch);
  void read_upcoming_ngrams(const BatchEntry& entry);
  void write_inputs(const Pass& pass, const EmbeddedPictures& embedded);
  void emit_logits(const Pass& pass);
  static void drop_rejected_tokens(Pass& pass, std::span<Segment> segments);

  Layers layers_;
  Embedding embedding_;
  std::unique_ptr<NgramTable> ngram_table_;  // Null for a model without one.
  Rotary rotary_;
  RowWriter writer_;
  Readback readback_;
};

}  // namespace sluice
