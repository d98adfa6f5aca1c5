#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"

namespace sluice {

// Saved states are used only by builds of the same revision. Raise it when their layout or their values change.
constexpr int kStateRevision = 2;

// Where each layer's part lies in a sequence's recurrent state and KV pages.
struct StateLayout {
  // A learned drafter's keys and values lie in the same pages, so that whatever saves a state saves them too.
  explicit StateLayout(const ModelConfig& config, KvType type = KvType::kF16, const ModelConfig* drafter = nullptr);

  size_t kv_bytes(int positions) const { return divide_up(positions, kPagePositions) * page_bytes; }

  size_t head_bytes(const AttentionShape& shape) const {
    return kv_head_bytes(kv_type, round_up(shape.head_size, kPanelRows));
  }

  KvType kv_type;
  int state_tiles;
  size_t delta_state_bytes;  // Of one layer; its convolution history follows.
  size_t delta_layer_bytes;
  size_t recurrent_bytes;
  size_t page_bytes;
  size_t drafter_state_offset;  // An MTP head keeps the last token's residual stream there.
  size_t drafter_kv_offset;
};

// What it takes to return a sequence to an earlier length. A KV cache can simply be cut back, but the delta
// nets' state cannot, so this is a copy of it in host memory.
struct Snapshot {
  int length = 0;
  std::vector<std::byte> recurrent;
};

// Everything that the model remembers of one stream of tokens. An empty one holds no memory.
class Sequence {
 public:
  Sequence(Backend& backend, const StateLayout& layout, int max_length);

  int length() const { return length_; }
  // False after a pass that failed or was cancelled, until restore() or reset().
  bool is_intact() const { return intact_; }
  // Of the back end's memory, now and at another length.
  size_t held_bytes() const { return bytes_at(held_positions_); }
  size_t bytes_at(int length) const;

  // In the back end's memory.
  std::byte* recurrent() const { return recurrent_->data(); }
  std::byte* kv() const { return kv_->data(); }

  void reset();
  Snapshot save() const;
  // The tokens up to the snapshot's length must be the ones that it was taken after.
  void restore(const Snapshot& snapshot) { restore(snapshot.length, snapshot.recurrent); }
  void restore(int length, std::span<const std::byte> recurrent);

  // The keys and values of kPagePositions positions, in all layers.
  void read_page(int page, std::span<std::byte> out) const;
  // For taking on a saved state: after Engine::resize(), write the pages that differ, then restore().
  void write_page(int page, std::span<const std::byte> bytes);

 private:
  friend class Decoder;
  friend class Engine;

  void hold_positions(int positions);

  Backend& backend_;
  StateLayout layout_;
  std::unique_ptr<Region> recurrent_;
  std::unique_ptr<Region> kv_;
  int held_positions_ = 0;
  int length_ = 0;
  bool intact_ = true;
};

}  // namespace sluice
