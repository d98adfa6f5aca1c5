#pragma once

#include <vector>

#include "backend/device.h"
#include "model/batch.h"

namespace sluice {

// The most rows that go through the head at once.
constexpr int kLogitRows = 8;

// The operations that a model's layers ask for. Those that are the same count once.
std::vector<OpSpec> operations_of(const ModelConfig& config);

// The rows that a pass works on, all within one buffer. Their sizes follow from the layers' specs.
struct Workspace {
  // Without a `base`, only `bytes` means anything.
  Workspace(const ModelConfig& config, Device& device, PassShape shape, Ref<std::byte> base = {});

  // A mixer's result, for a slice.
  Rows mixed(int rows, int width) const;

  PassSize size;
  bool checks_drafts;
  Rows residual;
  Rows normed;
  // With several streams: what a read leaves for the write after it, and a block's output on its way there.
  Rows stream_gates;
  Rows branch;
  Rows ngrams;  // The table's rows, joined.
  Rows rotation;
  Routing routing;
  Ref<std::byte> fetch_directory;  // Only on a GPU with memory of its own.
  Rows predicted_logits;           // For each lead, the rows of a router that is asked early.
  Ref<std::byte> scratch;
  Rows delta_net_log;  // Where drafts are checked: each delta net's projected rows, which then outlast the pass.
  Rows ngram_log;      // The same for the n-grams.
  // The mixers' rows, the experts' and the logits are never live together, and overlap.
  Rows projected;
  Rows expert_outputs;
  Rows logits;
  size_t bytes;

 private:
  int block_bytes_;
  Ref<std::byte> mixed_;
};

}  // namespace sluice
