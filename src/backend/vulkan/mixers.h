#pragma once

// The operations that mix a sequence's rows. Each queues its kernels once for every segment, side by side.

#include "backend/arena.h"
#include "backend/vulkan/dispatcher.h"

namespace sluice::vulkan {

// Rows of one sequence. A recording may hold all of this but `position`; kernels read that from the SegmentAt.
struct SegmentRows {
  Address segment = 0;
  int first_row = 0;  // Within the slice.
  int rows = 0;
  int position = 0;  // Only to estimate the work.
  int skipped = 0;   // Rows of the segment before these.

  Rows of(Rows slice) const { return slice.slice(first_row, rows); }
};

using Segments = std::span<const SegmentRows>;

// Only moves a convolution's history past the segments. `inputs` are as wide as the convolution.
void keep_history(Dispatcher& dispatcher, Segments segments, Rows inputs, size_t history_offset, int history_rows);

void add_ngrams(Dispatcher& dispatcher, const NgramMixer& mixer, Segments segments, Rows projected, Rows streams);
void advance_ngrams(Dispatcher& dispatcher, const NgramMixer& mixer, Segments segments, Rows projected);

Rows take_delta_steps(Arena& arena, const DeltaNetShape& shape, int rows);

enum class Outputs : bool { kIgnored, kGated };

// `scratch` has room for the steps.
void run_delta_net(Dispatcher& dispatcher, Path path, const DeltaNet& net, Segments segments, Rows projected,
                   Ref<std::byte> scratch, Rows out, Outputs outputs);

struct AttentionScratch {
  static AttentionScratch take(Arena& arena, const AttentionShape& shape, int rows);

  Rows partials;        // For the rows of a decode step that attend together.
  Ref<int32_t> chosen;  // With an index, each row's blocks.
};

enum class Queries : bool { kIgnored, kPrepared };

// Fills the KV cache and the index. Prepared queries are normed and rotated where they lie.
void store_keys(Dispatcher& dispatcher, const Attention& attention, Segments segments, Rows projected, Rows rotation,
                Queries queries);
// Without causality, a row sees `all_rows` of its segment, or if that is 0 the rows that are named.
void attend(Dispatcher& dispatcher, Path path, const Attention& attention, Segments segments, Rows projected,
            const AttentionScratch& scratch, Rows out, int all_rows = 0);

}  // namespace sluice::vulkan
