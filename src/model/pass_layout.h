#pragma once

#include <vector>

#include "backend/backend.h"
#include "model/batch.h"

namespace sluice {

// The most rows that go through the head at once.
constexpr int kLogitRows = 8;

// The buffers of a pass, all within one region.
struct Workspace {
  // Without a `base`, only `bytes` means anything.
  Workspace(const ModelConfig& config, const Backend& backend, PassShape shape, std::byte* base);

  PassSize size;
  bool checks_guesses;
  Rows residual;
  Rows normed;
  Rows rotation;
  Routing routing;
  std::byte* scratch;
  Rows delta_net_log;  // Where guesses are checked: each delta net's projected rows, which then outlast the pass.
  // The mixers' buffers, the experts' and the logits are never live together, and overlap.
  Rows projected;
  Rows delta_net_out;
  Rows attention_out;
  Rows parts;
  Rows shared;
  Rows logits;
  size_t bytes;
};

// A batch's rows, cut into slices wherever one is full or a sequence's state is to be saved.
struct Slicing {
  struct Part {
    Slice slice;
    std::vector<Snapshot*> snapshots;  // Due after the slice, of its last segment's sequence.
  };

  // `starts` has one segment for each entry, with all its rows.
  Slicing(const Batch& batch, std::span<const Segment> starts, int slice_rows);

  std::vector<Segment> segments;
  std::vector<Part> parts;
};

}  // namespace sluice
