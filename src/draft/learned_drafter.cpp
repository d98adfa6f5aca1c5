#include "draft/learned_drafter.h"

#include "backend/arena.h"
#include "base/error.h"

namespace sluice {
namespace {

// Following needs none of the scratch that queries and feed-forward layers do.
ModelConfig without_all_but_keys(ModelConfig config) {
  config.attention.heads = config.mlp_width = 0;
  config.moe = {};
  return config;
}

int drafting_rows(const ModelConfig& config) { return std::max(1, config.block.rows); }

}  // namespace

LearnedDrafter::FollowingBuffers::FollowingBuffers(const ModelConfig& config, const Backend& backend, int rows,
                                                   std::byte* base) {
  const AttentionShape& shape = config.attention;
  const int slice = std::min(rows, backend.device().slice_rows);
  Arena arena(base);
  context = arena.rows(rows, config.hidden_size);
  input = arena.input_rows(slice, config.hidden_size, backend.device().block_bytes).with(Precision::kCoarse);
  keys = arena.rows(slice, 2 * round_up(shape.kv_heads * shape.head_size, kPanelRows));
  rotation = arena.rows(slice, round_up(shape.rotary_size, 2));
  scratch = arena.take<std::byte>(backend.scratch_bytes(without_all_but_keys(config), {slice, slice}));
  bytes = arena.used();
}

LearnedDrafter::DraftingBuffers::DraftingBuffers(const ModelConfig& config, const Backend& backend, std::byte* base)
    : layers(config, backend, {drafting_rows(config)}, base) {
  const BlockDraftShape& block = config.block;
  const int rows = drafting_rows(config);
  Arena arena(base ? base + layers.bytes : nullptr);
  branch = arena.rows(rows, config.hidden_size);
  convolved = arena.input_rows(rows, config.hidden_size, backend.device().block_bytes).with(Precision::kCoarse);
  kernels =
      arena.rows(rows, std::max(block.selector_rank, block.conv_group ? 4 * config.hidden_size / block.conv_group : 0));
  bytes = layers.bytes + arena.used();
}

std::unique_ptr<LearnedDrafter> LearnedDrafter::load(const DrafterParts& parts) {
  return parts.source.config().role == ModelRole::kMtpHead ? load_mtp_drafter(parts) : load_block_drafter(parts);
}

void LearnedDrafter::check_fit(const ModelSource& drafter, const ModelConfig& model) {
  const ModelConfig& own = drafter.config();
  const auto expect = [&](const char* what, size_t drafters, size_t models) {
    if (drafters == models) return;
    fail("{} drafts for a model whose {} is {}, but this one's is {}", drafter.files().describe(), what, drafters,
         models);
  };
  expect("hidden size", own.hidden_size, model.hidden_size);
  expect("vocabulary", own.vocabulary, model.vocabulary);
  if (own.role == ModelRole::kBlockDraft) expect("number of layers", own.block.target_layers, model.layers.size());
  const Format format = drafter.tensor("fc").matrix.format;
  if (const int step = std::max(2, format.block_columns()); own.hidden_size % step != 0) {
    fail("{}: fc is {}, which needs a hidden size that {} divides", drafter.files().describe(), format.name(), step);
  }
}

size_t LearnedDrafter::following_bytes(const ModelConfig& drafter, const Backend& backend, int rows) {
  return FollowingBuffers(drafter, backend, rows, nullptr).bytes;
}

size_t LearnedDrafter::drafting_bytes(const ModelConfig& drafter, const Backend& backend) {
  return DraftingBuffers(drafter, backend, nullptr).bytes;
}

LearnedDrafter::LearnedDrafter(const DrafterParts& parts)
    : config_(parts.source.config()),
      backend_(parts.backend),
      model_(parts.model),
      timeline_(parts.timeline),
      layers_(parts.source, parts.backend, parts.layout, parts.store, parts.timeline),
      keys_only_(without_all_but_keys(config_)),
      rotary_(config_) {
  for (const Layer& layer : weights().layers) {
    key_projections_.push_back(
        weights().projection(fmt::format("layers.{}.self_attn.", layer.index), {"k_proj", "v_proj"}));
  }
}

// As reported for the 35B's MTP head.
double LearnedDrafter::expected_acceptance() const { return 0.75; }

void LearnedDrafter::start(const Pass& pass, std::byte* memory) {
  following_.emplace(config_, backend_, pass.buffers.size.rows, memory);
}

Projection LearnedDrafter::fc_part(int index) const {
  Matrix part = weights().tensors.at("fc");
  part.data += index * make_matrix(part.format, kPanelRows, config_.hidden_size).panel_bytes;
  part.columns = config_.hidden_size;
  Projection projection;
  projection.add(part);
  return projection;
}

void LearnedDrafter::for_each_slice(int first_row, int rows, FunctionRef<void(int, int)> step) const {
  const int most = following_.value().input.count;
  for (int done = 0; done < rows; done += most) step(first_row + done, std::min(most, rows - done));
}

void LearnedDrafter::begin_slice(Path path, Segment segment) {
  const FollowingBuffers& buffers = following_.value();
  segment.first_row = 0;
  backend_.begin(path, {&segment, 1}, keys_only_, {buffers.input.count, buffers.input.count}, buffers.scratch);
}

void LearnedDrafter::store_keys(const Segment& segment, Rows input) {
  const Rows keys = following_.value().keys.slice(0, segment.rows);
  const Rows rotation = following_.value().rotation.slice(0, segment.rows);
  write_rotation(rotation, segment.position);
  for (const Layer& layer : weights().layers) {
    const Projection& projection = key_projections_[layer.index];
    Attention attention = layer.attention;
    attention.k_start = projection.starts[0];
    attention.v_start = projection.starts[1];
    backend_.linear(projection, input, keys, Write::kSet);
    backend_.store_keys(attention, {0, 1, 0, segment.rows}, keys, rotation);
  }
}

void LearnedDrafter::write_rotation(Rows rotation, int first_position) {
  model_.writer().write(rotation, [&](int row, float* out) {
    const int position = first_position + row;
    rotary_.fill({position, position, position}, out);
  });
}

}  // namespace sluice
