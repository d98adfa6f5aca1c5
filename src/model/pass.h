#pragma once

#include "model/pass_layout.h"

namespace sluice {

// One trip of a batch through a model's layers.
struct Pass {
  const Batch& batch;
  Workspace buffers;
  Slicing slicing;
  // Decode steps repeat with the same shape, so a back end may replay them.
  bool may_replay = false;

  bool is_cancelled() const { return batch.is_cancelled && batch.is_cancelled(); }

  bool is_replayable() const { return may_replay && slicing.parts.size() == 1 && slicing.parts[0].snapshots.empty(); }

  std::vector<int> replay_key(int stage) const {
    std::vector<int> key{stage, buffers.checks_guesses};
    for (const Segment& segment : slicing.segments) key.push_back(segment.rows);
    return key;
  }
};

// Reads a model's residual stream as the passes go by, which is how a learned drafter keeps its own cache current.
class Follower {
 public:
  static constexpr int kEmbeddings = -1;

  virtual ~Follower() = default;

  // `memory` follows the pass's workspace, and is the follower's until finish().
  virtual void start(const Pass& pass, std::byte* memory) = 0;
  // The stream after a layer, or after kEmbeddings. Only queues operations, since they may be replayed.
  virtual void tap(int layer, const Pass& pass) = 0;
  // `kept` has a segment for each entry, with its first row in the pass and only the rows that stay.
  virtual void finish(const Pass& pass, std::span<const Segment> kept) = 0;
};

}  // namespace sluice
