#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"

namespace sluice {

// Where each layer's part lies in a sequence's recurrent state and KV pages.
struct StateLayout {
  explicit StateLayout(const ModelConfig& config);

  size_t kv_bytes(int positions) const { return divide_up(positions, kPagePositions) * page_bytes; }

  int state_tiles;
  int padded_head_size;
  size_t delta_state_bytes;  // Of one layer; its convolution history follows.
  size_t delta_layer_bytes;
  size_t recurrent_bytes;
  size_t kv_layer_bytes;
  size_t page_bytes;
};

// What it takes to return a sequence to an earlier length. A KV cache can simply be cut back, but the delta
// nets' state cannot, so this is a copy of it in host memory.
struct Snapshot {
  int length = 0;
  std::vector<std::byte> recurrent;
};

// Everything that the model remembers of one stream of tokens.
class Sequence {
 public:
  Sequence(Backend& backend, const StateLayout& layout, int max_length);

  int length() const { return length_; }
  // False after a pass that failed or was cancelled, until restore() or reset().
  bool is_intact() const { return intact_; }
  size_t kv_bytes() const { return kv_bytes_; }

  void reset();
  Snapshot save() const;
  // The tokens up to the snapshot's length must be the ones that it was taken after.
  void restore(const Snapshot& snapshot);

 private:
  friend class Decoder;

  void hold_positions(int positions);

  Backend& backend_;
  StateLayout layout_;
  std::unique_ptr<Region> recurrent_;
  std::unique_ptr<Region> kv_;
  size_t kv_bytes_ = 0;
  int length_ = 0;
  bool intact_ = true;
};

}  // namespace sluice
