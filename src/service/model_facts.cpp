#include "service/model_facts.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/encoding/checksum.h"
#include "engine/reuse/cache_folder.h"
#include "service/request.h"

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

ModelTask task_of(const ModelSource& source) {
  const std::optional<RetrievalSpec>& spec = source.config().retrieval;
  return !spec ? ModelTask::kGenerate : spec->reranks ? ModelTask::kRerank : ModelTask::kEmbed;
}

void require_task(const ModelDescription& model, ModelTask task) {
  if (model.task != task) refuse_task(model, task);
}

void refuse_task(const ModelDescription& model, ModelTask task) {
  struct Words {
    const char *kind, *work, *example;
  };
  constexpr std::array<Words, 3> kByTask{
      {{"a language model", "write text", "a chat model"},
       {"an embedding model", "embed text", "one such as sentence-transformers/all-MiniLM-L6-v2"},
       {"a reranker", "rank documents", "one such as cross-encoder/ms-marco-MiniLM-L6-v2"}}};
  const Words &own = kByTask.at(static_cast<size_t>(model.task)), &wanted = kByTask.at(static_cast<size_t>(task));
  throw Refusal(Refusal::Kind::kInvalid,
                fmt::format("'{}' is {}, and cannot {}; use {}", model.name, own.kind, wanted.work, wanted.example));
}

std::string describe_retrieval(const ModelConfig& config) {
  constexpr std::array kByPooling{"the mean of all tokens", "the first token", "the last token",
                                  "the maximum of all tokens"};
  const RetrievalSpec& spec = config.retrieval.value();
  if (spec.reranks) return "ranks documents for a query";
  return fmt::format("embeds text in {} dimensions, from {}", config.hidden_size,
                     kByPooling.at(static_cast<size_t>(spec.pooling)));
}

int retrieval_context(const ModelConfig& config, const EngineOptions& options) {
  const int own = config.retrieval.value().max_tokens.value_or(config.max_positions);
  return std::min(own, options.max_context.value_or(own));
}

ModelDescription describe_model(std::string name, const ModelSource& source) {
  const ModelConfig& config = source.config();
  ModelDescription model{.name = std::move(name),
                         .architecture = config.model_type,
                         .layers = static_cast<int>(config.layers.size()),
                         .hidden_size = config.hidden_size,
                         .experts = config.moe.experts,
                         .experts_per_token = config.moe.per_token,
                         .task = task_of(source)};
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

ModelDescription describe_model(std::string name, const ModelSource& source, const Engine& engine) {
  ModelDescription model = describe_model(std::move(name), source);
  const Placement& placement = engine.placement();
  model.device = placement.device->info().name;
  model.on_gpu = placement.plan.gpu.has_value();
  model.context = placement.plan.context;
  model.parallel = engine.sequence_count();
  return model;
}

StateKey model_key(const ModelLocation& location) {
  return model_key(dynamic_cast<const Folder&>(*location.files).path() / location.entry);
}

std::string state_identity(const OpenedFiles& files, const ModelSource& source, const Placement& placement) {
  const std::string options = describe_state_options(source.config(), placement);
  const DeviceInfo& device = placement.device->info();
  return fmt::format("{} {} {} {}\n{}\n{}\n{}", SLUICE_VERSION, kStateRevision, device.backend + device.arithmetic,
                     source.config().moe.per_token, source.recipe(), options, files.describe_versions());
}

}  // namespace sluice
