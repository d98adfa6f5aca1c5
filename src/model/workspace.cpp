#include "model/workspace.h"

#include <algorithm>

#include "backend/arena.h"
#include "experts/expert_runner.h"

namespace sluice {
namespace {

// Over the layers that have this part.
template <class Shape>
int widest(const ModelConfig& config, std::optional<Shape> LayerSpec::*part, int (Shape::*width)() const) {
  int most = 0;
  for (const LayerSpec& layer : config.layers) {
    if (const std::optional<Shape>& shape = layer.*part) most = std::max(most, (*shape.*width)());
  }
  return most;
}

}  // namespace

std::vector<OpSpec> operations_of(const ModelConfig& config) {
  std::vector<OpSpec> specs;
  const auto add = [&](const OpSpec& spec) {
    if (std::ranges::find(specs, spec) == specs.end()) specs.push_back(spec);
  };
  for (const LayerSpec& layer : config.layers) {
    if (layer.attention) add(*layer.attention);
    if (layer.delta_net) add(*layer.delta_net);
    if (layer.mlp) add(*layer.mlp);
    if (layer.ngrams) add(*layer.ngrams);
  }
  if (config.has_streams()) add(config.streams);
  if (config.moe.experts > 0) add(config.moe);
  if (config.moe.shared_width > 0) add(MlpShape{config.moe.shared_width});
  return specs;
}

Workspace::Workspace(const ModelConfig& config, Device& device, PassShape shape, Ref<std::byte> base)
    : size{shape.rows, std::min(shape.rows, device.info().slice_rows)},
      checks_drafts(shape.checks_drafts),
      block_bytes_(device.info().block_bytes) {
  const int rows = shape.rows;
  const MoeShape& moe = config.moe;
  Arena arena(base);
  residual = arena.rows(rows, config.residual_width());
  stream_gates = arena.rows(rows, config.has_streams() ? config.streams.gates_width() : 0);
  branch = arena.rows(rows, config.has_streams() ? config.hidden_size : 0);
  ngrams = arena.input_rows(rows, config.ngrams.joined_width(), block_bytes_);
  rotation = arena.rows(rows, config.rope.width());
  normed = arena.input_rows(rows, config.hidden_size, block_bytes_);
  routing = {.shape = moe,
             .logits = arena.rows(rows, round_up(moe.experts, kPanelRows) + kPanelRows),
             .shared_gate_column = round_up(moe.experts, kPanelRows),
             .experts = arena.take<int32_t>(rows * moe.per_token),
             .weights = arena.take<float>(rows * moe.per_token),
             .groups = arena.take<std::byte>(device.ops().group_bytes(moe, rows))};
  predicted_logits = arena.rows((RoutePredictor::kMostLead + 1) * std::min(rows, ExpertRunner::kMostPredictedRows),
                                routing.logits.width);
  fetch_directory = arena.take<std::byte>(device.info().has_own_memory() ? FetchDirectory::bytes(config) : 0);
  scratch = arena.take<std::byte>(device.ops().scratch_bytes(operations_of(config), size));

  const int delta_net_width = widest(config, &LayerSpec::delta_net, &DeltaNetShape::in_width);
  delta_net_log = arena.rows(checks_drafts ? rows * config.count_layers(&LayerSpec::delta_net) : 0, delta_net_width);
  const int ngram_width = widest(config, &LayerSpec::ngrams, &NgramShape::in_width);
  ngram_log = arena.rows(checks_drafts ? rows : 0, ngram_width);

  Arena mixers = arena;
  projected =
      mixers.rows(size.slice_rows, std::max({config.hidden_size, delta_net_width, ngram_width,
                                             widest(config, &LayerSpec::attention, &AttentionShape::in_width)}));
  const int mixed_width = std::max(widest(config, &LayerSpec::delta_net, &DeltaNetShape::out_width),
                                   widest(config, &LayerSpec::attention, &AttentionShape::out_width));
  mixed_ = mixers.input_rows(size.slice_rows, mixed_width, block_bytes_).values.as<std::byte>();
  Arena experts = arena;
  expert_outputs = experts.rows(routing.output_rows(), config.hidden_size);
  logits = arena.rows(std::min(rows, kLogitRows), config.vocabulary);
  bytes = std::max({mixers.used(), experts.used(), arena.used()});
}

Rows Workspace::mixed(int rows, int width) const { return Arena(mixed_).input_rows(rows, width, block_bytes_); }

}  // namespace sluice
