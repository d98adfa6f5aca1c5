#pragma once

#include <vector>

#include "backend/operands.h"
#include "formats/layout/config.h"

namespace sluice {

// Saved states are used only by builds of the same revision. Raise it when their layout or their values change.
constexpr int kStateRevision = 4;

// One layer's part of the recurrent state, and of each KV page.
struct LayerState {
  size_t offset = 0;
  size_t bytes = 0;
  size_t ngrams_offset = 0;  // Of the n-gram history, which is the end of that part.
  size_t kv_offset = 0;
};

// Where each layer's part lies in a sequence's recurrent state and KV pages. It follows from the layers' specs.
struct StateLayout {
  // A learned drafter's keys and values lie in the same pages, so that whatever saves a state saves them too.
  explicit StateLayout(const ModelConfig& config, KvType type = KvType::kF16, const ModelConfig* drafter = nullptr);

  size_t kv_bytes(int positions) const { return divide_up(positions, kPagePositions) * page_bytes; }

  // These fill in what follows from the shape and the layer's place.
  Attention place(Attention attention, const AttentionShape& shape, LayerState state) const;
  static DeltaNet place(DeltaNet net, const DeltaNetShape& shape, LayerState state);

  KvType kv_type;
  size_t recurrent_bytes = 0;
  size_t page_bytes = 0;
  std::vector<LayerState> layers;
  std::vector<LayerState> drafter_layers;
  size_t drafter_state_offset = 0;  // Of what it carries from one token to the next.
};

}  // namespace sluice
