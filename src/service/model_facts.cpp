#include "service/model_facts.h"

#include <algorithm>
#include <map>

#include "base/encoding/checksum.h"
#include "engine/reuse/cache_folder.h"

namespace sluice {
namespace {

std::string describe_state_options(const ModelConfig& config, const Placement& placement) {
  std::string text = fmt::format("KV type {}", static_cast<int>(placement.plan.kv_type));
  if (config.rope.yarn) text += fmt::format("\nYaRN {}", config.rope.yarn->factor);
  if (const auto& drafter = placement.drafting.learned) {
    RunningChecksum weights;
    if (placement.drafting.note.empty())
      drafter->read_tensor(drafter->tensor(drafter->config().drafter.fc),
                           [&](size_t, std::span<const std::byte> piece) { weights.add(piece); });
    text += fmt::format("\ndrafter {:016x} {}", weights.value(), drafter->files().read_text("config.json"));
  }
  return text;
}

}  // namespace

ModelDescription describe_model(std::string name, const ModelSource& source, const Engine& engine) {
  const ModelConfig& config = source.config();
  const Placement& placement = engine.placement();
  ModelDescription model{.name = std::move(name),
                         .architecture = config.model_type,
                         .device = placement.device->info().name,
                         .on_gpu = placement.plan.gpu.has_value(),
                         .layers = static_cast<int>(config.layers.size()),
                         .hidden_size = config.hidden_size,
                         .experts = config.moe.experts,
                         .experts_per_token = config.moe.per_token,
                         .context = placement.plan.context,
                         .parallel = engine.sequence_count()};
  std::map<std::string, uint64_t> weights_by_width;
  const auto count = [&](const Matrix& matrix, size_t bytes, uint64_t copies) {
    const uint64_t weights = copies * matrix.rows * matrix.columns;
    model.parameters += weights;
    model.weight_bytes += copies * bytes;
    std::string width = matrix.format.bits > 0 ? fmt::format("q{}", matrix.format.bits) : matrix.format.name();
    std::ranges::transform(width, width.begin(), [](unsigned char letter) { return std::toupper(letter); });
    weights_by_width[width] += weights;
  };
  for (const Tensor& tensor : source.tensors()) {
    // A model's name does not count its n-gram table either.
    count(tensor.role == Tensor::Role::kNgrams ? Matrix{} : tensor.matrix, tensor.bytes(), 1);
  }
  for (int layer = 0; layer < model.layers; ++layer) {
    const Mlp& mlp = source.expert_layout(layer).matrices;
    for (const Matrix& matrix : {mlp.gate, mlp.up, mlp.down}) count(matrix, matrix.bytes, config.moe.experts);
  }
  model.quantization =
      std::ranges::max_element(weights_by_width, {}, [](const auto& width) { return width.second; })->first;
  return model;
}

StateKey model_key(const ModelLocation& location) {
  return model_key(dynamic_cast<const Folder&>(*location.files).path() / location.entry);
}

std::string state_identity(const OpenedFiles& files, const ModelSource& source, const Placement& placement) {
  const std::string options = describe_state_options(source.config(), placement);
  return fmt::format("{} {} {} {}\n{}\n{}\n{}", SLUICE_VERSION, kStateRevision, placement.device->info().backend,
                     source.config().moe.per_token, source.recipe(), options, files.describe_versions());
}

}  // namespace sluice
