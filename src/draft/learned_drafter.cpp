#include "draft/learned_drafter.h"

#include "backend/arena.h"
#include "base/error.h"

namespace sluice {

LearnedDrafter::ObservingBuffers::ObservingBuffers(const ModelConfig& config, Device& device, int rows,
                                                   Ref<std::byte> base) {
  const AttentionShape shape = config.first(&LayerSpec::attention);
  const int slice = std::min(rows, device.info().slice_rows);
  Arena arena(base);
  context = arena.rows(rows, config.hidden_size);
  input = arena.input_rows(slice, config.hidden_size, device.info().block_bytes).with(Precision::kCoarse);
  keys = arena.rows(slice, shape.in_width() - shape.k_start());
  rotation = arena.rows(slice, config.rope.width());
  const int stream_rows = config.has_streams() ? slice : 0;
  streams = arena.rows(stream_rows, config.residual_width()).with(Precision::kCoarse);
  stream = arena.rows(stream_rows, config.hidden_size);
  gates = arena.rows(stream_rows, config.streams.gates_width());
  const std::vector<OpSpec> specs(config.has_streams() ? 1 : 0, config.streams);
  scratch = arena.take<std::byte>(device.ops().scratch_bytes(specs, {slice, slice}));
  bytes = arena.used();
}

LearnedDrafter::DraftingBuffers::DraftingBuffers(const ModelConfig& config, Device& device, Ref<std::byte> base)
    : layers(config, device, {config.drafter.rows}, base) {
  const int rows = config.drafter.rows;
  Arena arena(base + layers.bytes);
  branch = arena.rows(rows, config.hidden_size);
  input = arena.input_rows(rows, config.hidden_size, device.info().block_bytes).with(Precision::kCoarse);
  spare = arena.rows(rows, config.drafter.spare_width);
  bytes = layers.bytes + arena.used();
}

void LearnedDrafter::check_fit(const ModelSource& drafter, const ModelConfig& model) {
  const ModelConfig& own = drafter.config();
  const auto expect = [&](const char* what, size_t drafters, size_t models) {
    if (drafters == models) return;
    fail("{} drafts for a model whose {} is {}, but this one's is {}", drafter.files().describe(), what, drafters,
         models);
  };
  expect("hidden size", own.hidden_size, model.hidden_size);
  expect("number of residual streams", own.streams.count, model.streams.count);
  expect("vocabulary", own.vocabulary, model.vocabulary);
  if (own.drafter.target_layers > 0) expect("number of layers", own.drafter.target_layers, model.layers.size());
  if (own.drafter.last_tapped_layer >= std::ssize(model.layers)) {
    fail("{} reads the output of layer {}, but this model has {} layers", drafter.files().describe(),
         own.drafter.last_tapped_layer, model.layers.size());
  }
  // A wider matrix is cut into parts of the hidden size.
  const Matrix& fc = drafter.tensor(own.drafter.fc).matrix;
  const Format format = fc.format;
  if (const int step = std::max(2, format.block_columns());
      fc.columns > own.hidden_size && own.hidden_size % step != 0) {
    fail("{}: fc is {}, which needs a hidden size that {} divides", drafter.files().describe(), format.name(), step);
  }
}

size_t LearnedDrafter::observing_bytes(const ModelConfig& drafter, Device& device, int rows) {
  return ObservingBuffers(drafter, device, rows).bytes;
}

size_t LearnedDrafter::drafting_bytes(const ModelConfig& drafter, Device& device) {
  return DraftingBuffers(drafter, device).bytes;
}

LearnedDrafter::LearnedDrafter(const DrafterParts& parts)
    : config_(parts.context.source.config()),
      device_(parts.context.device),
      ops_(device_.ops()),
      model_(parts.model),
      layers_(parts.context),
      rotary_(config_.rope) {}

// As reported for the 35B's MTP head.
double LearnedDrafter::expected_acceptance() const { return 0.75; }

void LearnedDrafter::start(const Pass& pass, Ref<std::byte> memory) {
  observing_.emplace(config_, device_, pass.buffers().size.rows, memory);
}

Projection LearnedDrafter::fc_part(WeightMatrix fc, int index) const {
  fc.at = fc.at + index * make_matrix(fc.format, kPanelRows, config_.hidden_size).panel_bytes;
  fc.columns = config_.hidden_size;
  return Projection::of({fc});
}

void LearnedDrafter::for_each_slice(int first_row, int rows, FunctionRef<void(int, int)> step) const {
  const int most = observing_.value().input.count;
  for (int done = 0; done < rows; done += most) step(first_row + done, std::min(most, rows - done));
}

void LearnedDrafter::begin_slice(Path path, Segment segment) {
  const ObservingBuffers& buffers = observing_.value();
  segment.first_row = 0;
  ops_.begin(path, {&segment, 1}, {buffers.input.count, buffers.input.count}, buffers.scratch);
  write_rotation(buffers.rotation.slice(0, segment.rows), segment.position);
}

void LearnedDrafter::store_keys(int layer, const Projection& qkv, const Attention& attention, Rows input) {
  const ObservingBuffers& buffers = observing_.value();
  Projection kv = Projection::of({qkv.matrices[1], qkv.matrices[2]});
  Attention placed = layers_.placed(attention, layer);
  if (placed.shape.index.heads > 0) kv.add(qkv.matrices[4]);
  placed.index.k_start = kv.starts[2];
  placed.k_start = kv.starts[0];
  placed.v_start = kv.starts[1];
  const Rows keys = buffers.keys.slice(0, input.count);
  ops_.linear(kv, input, keys, Write::kSet);
  ops_.store_keys(placed, {0, 1, 0, input.count}, keys, buffers.rotation.slice(0, input.count));
}

void LearnedDrafter::write_rotation(Rows rotation, int first_position) {
  model_.writer().write(rotation, [&](int row, float* out) {
    const int position = first_position + row;
    rotary_.fill({position, position, position}, out);
  });
}

}  // namespace sluice
