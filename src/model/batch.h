#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>

#include "model/picture.h"
#include "model/sequence.h"

namespace sluice {

// Asks for the sequence's state as it is at `length` tokens. The snapshot is whole only if the pass finishes.
struct SavePoint {
  int length;
  Snapshot* snapshot;
};

// The next tokens of one sequence.
struct BatchEntry {
  Sequence* sequence;
  std::span<const int32_t> tokens;
  int logit_rows = 1;                      // How many of the last tokens get logits.
  std::span<const SavePoint> save_points;  // Those outside these tokens are ignored.
  std::span<const Picture> pictures;       // All of the sequence's, in order.
  // If not 0, all tokens but the first: a draft, of which only the accepted start stays. The batch must fit one slice.
  int draft_tokens = 0;
  std::span<const int32_t> upcoming;  // The rest of a prompt, if the next pass will probably go on with it.
};

struct PassShape {
  int rows = 0;
  bool checks_drafts = false;
};

// One token, several sequences and a chunk of a long prompt differ only in this data.
struct Batch {
  Path path = Path::kPrompt;
  std::span<const BatchEntry> entries;  // Each of another sequence.
  // Gets the logits for the token after `position`; they are valid during the call.
  std::function<void(const BatchEntry&, int position, std::span<const float> logits)> on_logits;
  // Polled many times in each layer, if set.
  std::function<bool()> is_cancelled;
  // Gets the share of the pass that has been queued, after each layer of a prompt, if set.
  std::function<void(double)> on_progress;
  // Asked after the logits, for each entry that has a draft.
  std::function<int(const BatchEntry&)> count_accepted;
  // Then `on_logits` gets the normed hidden states in place of logits, and the head does not run.
  bool gives_hidden_states = false;

  bool was_cancelled() const { return is_cancelled && is_cancelled(); }
  PassShape shape() const { return {rows(), std::ranges::any_of(entries, &BatchEntry::draft_tokens)}; }

  int rows() const {
    size_t total = 0;
    for (const BatchEntry& entry : entries) total += entry.tokens.size();
    return static_cast<int>(total);
  }
};

}  // namespace sluice
