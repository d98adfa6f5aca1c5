#pragma once

#include <deque>
#include <memory>

#include "engine/placement.h"
#include "experts/store.h"
#include "model/batch.h"

namespace sluice {

class Decoder;

// A loaded model that keeps within its memory plan. One thread uses it at a time.
class Engine {
 public:
  // `source` must outlive the engine, and `options` must be those that `placement` was chosen for.
  Engine(const ModelSource& source, Placement placement, const EngineOptions& options);
  ~Engine();

  const Placement& placement() const { return placement_; }
  Sequence& sequence(int index = 0) { return sequences_.at(index); }
  StoreCounts counts() const { return store_ ? store_->counts() : StoreCounts{}; }

  // One pass over at most the plan's chunk of rows, or one row for each sequence. False if it was cancelled.
  bool step(const Batch& batch);
  // A batch of one entry of any length, in as many passes as it takes. The passes before a cancelled one
  // have still filled their save points.
  bool run(const Batch& batch);

 private:
  void make_store(const EngineOptions& options);
  void check(const Batch& batch) const;
  size_t kv_bytes_after(const Batch& batch) const;
  bool fits(const Batch& batch, int slots) const;
  void make_room(const Batch& batch);

  const ModelSource& source_;
  Placement placement_;
  const MemoryPlan& plan_;
  Backend& backend_;
  StateLayout state_layout_;
  int max_rows_;
  std::unique_ptr<Region> workspace_;
  size_t workspace_bytes_ = 0;
  std::deque<Sequence> sequences_;
  std::unique_ptr<ExpertStore> store_;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace sluice
