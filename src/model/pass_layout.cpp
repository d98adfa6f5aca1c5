#include "model/pass_layout.h"

#include <algorithm>

#include "backend/arena.h"

namespace sluice {
namespace {

int joined_width(std::initializer_list<int> widths) {
  int total = 0;
  for (const int width : widths) total += round_up(width, kPanelRows);
  return total;
}

}  // namespace

Workspace::Workspace(const ModelConfig& config, const Backend& backend, PassShape shape, std::byte* base)
    : size{shape.rows, std::min(shape.rows, backend.device().slice_rows)}, checks_guesses(shape.checks_guesses) {
  const int rows = shape.rows;
  const AttentionShape& attention = config.attention;
  const DeltaNetShape& delta = config.delta_net;
  const int choices = rows * config.moe.per_token;
  const int queries = attention.heads * attention.head_size;
  const int keys = attention.kv_heads * attention.head_size;
  const int values = delta.value_heads * delta.value_size;
  const int block_bytes = backend.device().block_bytes;

  Arena arena(base);
  residual = arena.rows(rows, config.hidden_size);
  rotation = arena.rows(rows, round_up(attention.rotary_size, 2));
  normed = arena.input_rows(rows, config.hidden_size, block_bytes);
  routing = {.shape = config.moe,
             .logits = arena.rows(rows, joined_width({config.moe.experts, 1})),
             .shared_gate_column = round_up(config.moe.experts, kPanelRows),
             .experts = arena.take<int32_t>(choices),
             .weights = arena.take<float>(choices)};
  scratch = arena.take<std::byte>(backend.scratch_bytes(config, size));

  const int delta_net_width = joined_width({delta.channels, values, delta.value_heads, delta.value_heads});
  delta_net_log = arena.rows(checks_guesses ? rows * config.count_layers(&LayerKind::delta_net) : 0, delta_net_width);

  Arena mixer = arena;
  projected = mixer.rows(
      size.slice_rows, std::max(delta_net_width, joined_width({attention.gated ? 2 * queries : queries, keys, keys})));
  Arena other_mixer = mixer;
  delta_net_out = mixer.input_rows(size.slice_rows, values, block_bytes);
  attention_out = other_mixer.input_rows(size.slice_rows, queries, block_bytes);
  Arena experts = arena;
  parts = experts.rows(choices, config.hidden_size);
  shared = experts.rows(config.moe.shared_width > 0 ? rows : 0, config.hidden_size);
  logits = arena.rows(std::min(rows, kLogitRows), config.vocabulary);
  bytes = std::max({mixer.used(), other_mixer.used(), experts.used(), arena.used()});
}

Slicing::Slicing(const Batch& batch, std::span<const Segment> starts, int slice_rows) {
  int row = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    const std::span<const SavePoint> save_points = batch.entries[i].save_points;
    for (Segment rest = starts[i]; rest.rows > 0;) {
      if (parts.empty() || parts.back().slice.rows == slice_rows || !parts.back().snapshots.empty()) {
        parts.push_back({{.first_segment = static_cast<int>(segments.size()), .first_row = row}});
      }
      Slice& slice = parts.back().slice;
      int rows = std::min(rest.rows, slice_rows - slice.rows);
      for (const SavePoint& point : save_points) {
        if (point.length > rest.position) rows = std::min(rows, point.length - rest.position);
      }
      for (const SavePoint& point : save_points) {
        if (point.length == rest.position + rows) parts.back().snapshots.push_back(point.snapshot);
      }
      segments.push_back({rest.recurrent, rest.kv, rest.position, slice.rows, rows, rest.guesses});
      ++slice.segments;
      slice.rows += rows;
      row += rows;
      rest.position += rows;
      rest.rows -= rows;
    }
  }
}

}  // namespace sluice
