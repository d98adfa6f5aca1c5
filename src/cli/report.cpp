#include "cli/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "base/error.h"
#include "base/os/system.h"

namespace sluice::cli {
namespace {

using BytesByFormat = std::map<std::string, size_t>;

BytesByFormat dense_formats(const ModelSource& source, Tensor::Part part = Tensor::Part::kCore) {
  BytesByFormat formats;
  for (const Tensor& tensor : source.tensors()) {
    if (!tensor.is_vector && tensor.part == part) formats[tensor.matrix.format.name()] += tensor.bytes();
  }
  return formats;
}

BytesByFormat expert_formats(const ModelSource& source) {
  BytesByFormat formats;
  for (int layer = 0; layer < std::ssize(source.config().layers); ++layer) {
    const Mlp& mlp = source.expert_layout(layer).matrices;
    for (const Matrix& matrix : {mlp.gate, mlp.up, mlp.down}) {
      if (matrix.bytes > 0) formats[matrix.format.name()] += matrix.bytes * source.config().moe.experts;
    }
  }
  return formats;
}

std::string describe_formats(const BytesByFormat& formats) {
  std::string text;
  for (const auto& [name, bytes] : formats)
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", describe_size(bytes), name);
  return text;
}

std::string describe_cache(const MemoryPlan& plan, int slots) {
  if (plan.total_experts == 0) return "";
  return fmt::format(", expert cache {} ({} of {} experts)", describe_size(plan.slot_sizes.bytes(slots)), slots,
                     plan.total_experts);
}

std::vector<std::string> drafter_names(const Drafting& drafting) {
  std::vector<std::string> names;
  if (drafting.learned) names.emplace_back(drafting.learned->config().drafter.kind);
  if (drafting.looks_up) names.emplace_back("ngram");
  return names;
}

std::string describe_drafting(const Placement& placement) {
  const Drafting& drafting = placement.drafting;
  const std::vector<std::string> names = drafter_names(drafting);
  if (names.empty()) return "";
  std::string text = fmt::format("{}", fmt::join(names, " and "));
  if (drafting.learned) text += ", in " + describe_size(placement.plan.drafter_bytes);
  if (!drafting.note.empty()) text += "; not the model's own drafter: " + drafting.note;
  return report_line("drafts", text);
}

std::string describe_drafts(DraftCounts drafts) {
  return drafts.drafted == 0 ? "" : fmt::format(", {} of {} draft tokens accepted", drafts.accepted, drafts.drafted);
}

double per_second(int count, double seconds) { return count > 0 && seconds > 0 ? count / seconds : 0; }

}  // namespace

void print_json(const Json& value) { print_json_text(json_text(value)); }

std::string report_line(std::string_view label, std::string_view text) { return fmt::format("{:<9}{}\n", label, text); }

std::string describe_geometry(const ModelConfig& config) {
  const int layers = static_cast<int>(config.layers.size());
  const int delta_layers = config.count_layers(&LayerSpec::delta_net);
  const MoeShape& moe = config.moe;
  const std::string mixers =
      delta_layers == 0 ? "" : fmt::format(" ({} delta net, {} attention)", delta_layers, layers - delta_layers);
  const std::string feed_forward = moe.experts == 0
                                       ? "dense"
                                       : fmt::format("{} of {} experts a token{}", moe.per_token, moe.experts,
                                                     moe.shared_width > 0 ? " and a shared one" : "");
  return report_line("model", fmt::format("{}: {} layers{}, hidden size {}, {}, vocabulary {}", config.model_type,
                                          layers, mixers, config.hidden_size, feed_forward, config.vocabulary));
}

std::string describe_weights(const ModelSource& source) {
  std::string text = report_line("dense", describe_formats(dense_formats(source)));
  if (!source.config().ngrams.heads.empty())
    text += report_line("n-grams", describe_formats(dense_formats(source, Tensor::Part::kTable)) + "; read row by row");
  if (source.tower())
    text +=
        report_line("vision", describe_formats(dense_formats(source, Tensor::Part::kVision)) + "; read for each image");
  if (!source.tower_problem().empty()) text += report_line("vision", "cannot be used: " + source.tower_problem());
  if (source.all_expert_bytes() == 0) return text;
  return text + report_line("experts",
                            describe_formats(expert_formats(source)) + (source.is_packed() ? "" : "; read in place"));
}

std::string describe_start(const std::string& name, const Placement& placement) {
  const MemoryPlan& plan = placement.plan;
  const size_t on_device = plan.core_bytes() + plan.slot_sizes.bytes(plan.max_slots);
  const size_t in_ram =
      plan.host.overhead_bytes + plan.embedding_bytes + (plan.gpu ? plan.slot_sizes.bytes(plan.ram_slots) : on_device);
  std::string memory = fmt::format("about {} of the {} of memory that it may use", describe_size(in_ram),
                                   describe_size(plan.host.bytes));
  if (plan.gpu) memory += fmt::format(", and {} on the GPU", describe_size(plan.gpu->overhead_bytes + on_device));
  if (plan.max_slots < plan.total_experts)
    memory += fmt::format("; {}% of its experts fit, and the rest stream", 100 * plan.max_slots / plan.total_experts);
  return fmt::format("Running {} on {}, with room for {} tokens{}.\nIt takes {}.\n", name,
                     placement.device->info().name, plan.context,
                     placement.note.empty() ? "" : "; not using the GPU: " + placement.note, memory);
}

std::string describe_placement(const Placement& placement) {
  const MemoryPlan& plan = placement.plan;
  const std::string core = fmt::format(", dense weights {}, state {}{}", describe_size(plan.dense_bytes),
                                       describe_size(plan.recurrent_bytes), describe_cache(plan, plan.max_slots));
  const auto describe_budget = [](const Budget& budget) {
    return fmt::format("budget {}: program {}", describe_size(budget.bytes), describe_size(budget.overhead_bytes));
  };
  std::string host = describe_budget(plan.host);
  if (plan.embedding_bytes > 0) host += ", embeddings " + describe_size(plan.embedding_bytes);
  if (plan.prefix_cache_bytes > 0) host += ", prefix cache " + describe_size(plan.prefix_cache_bytes);
  std::string text = report_line("device", placement.device->info().name);
  if (!placement.note.empty()) text += report_line("", "not using the GPU: " + placement.note);
  if (plan.gpu) text += report_line("gpu", describe_budget(*plan.gpu) + core);
  text += report_line("memory", host + (plan.gpu ? describe_cache(plan, plan.ram_slots) : core));
  text += describe_drafting(placement);
  return text + report_line("context", fmt::format("{} tokens{}, prompts in chunks of {}", plan.context,
                                                   plan.memory_limits_context ? " (all that the budget holds)" : "",
                                                   plan.chunk_rows));
}

std::string describe_misses(const Engine& engine) {
  const ExpertRunner* experts = engine.experts();
  const std::optional<MissCosts> costs = experts ? experts->miss_costs() : std::nullopt;
  if (!costs) return "";
  const std::string verdict =
      experts->cpu_share() == 0
          ? "all are copied"
          : fmt::format("the CPU takes {:.0f}%, which changes the last bits", 100 * experts->cpu_share());
  return report_line("misses", fmt::format("{:.2f} ms to copy an expert, {:.2f} ms to compute it on the CPU; {}",
                                           1000 * costs->copying, 1000 * costs->computing, verdict));
}

std::string describe_run(const RunStatistics& run) {
  const auto tokens = [](int count) { return fmt::format("{} token{}", count, count == 1 ? "" : "s"); };
  return report_line("prefill",
                     fmt::format("{}, {:.1f} tokens/s, first token after {:.2f} s", tokens(run.prompt_tokens),
                                 per_second(run.prompt_tokens, run.prefill_seconds), run.prefill_seconds)) +
         report_line("decode",
                     fmt::format("{}, {:.1f} tokens/s{}", tokens(run.generated_tokens),
                                 per_second(run.decode_steps, run.decode_seconds), describe_drafts(run.drafts))) +
         report_line("memory", fmt::format("peak {}, expert hit rate {:.0f}%, {} read from disk",
                                           describe_size(peak_resident_bytes()), 100 * run.expert_hit_rate,
                                           describe_size(run.disk_bytes)));
}

Json geometry_json(const ModelConfig& config) {
  return {{"model_type", config.model_type},
          {"layers", config.layers.size()},
          {"delta_net_layers", config.count_layers(&LayerSpec::delta_net)},
          {"hidden_size", config.hidden_size},
          {"attention_heads", config.first(&LayerSpec::attention).heads},
          {"kv_heads", config.first(&LayerSpec::attention).kv_heads},
          {"head_size", config.first(&LayerSpec::attention).head_size},
          {"experts", config.moe.experts},
          {"experts_per_token", config.moe.per_token},
          {"expert_width", config.moe.width},
          {"vocabulary", config.vocabulary},
          {"max_positions", config.max_positions}};
}

Json weights_json(const ModelSource& source) {
  return {{"packed", source.is_packed()},
          {"dense_bytes_by_type", dense_formats(source)},
          {"expert_bytes_by_type", expert_formats(source)},
          {"table_bytes_by_type", dense_formats(source, Tensor::Part::kTable)},
          {"vision_bytes_by_type", dense_formats(source, Tensor::Part::kVision)}};
}

Json placement_json(const Placement& placement, const ModelSource& source) {
  const MemoryPlan& plan = placement.plan;
  Json json{{"device", placement.device->info().backend},
            {"device_name", placement.device->info().name},
            {"memory_bytes", plan.host.bytes},
            {"minimum_memory_bytes", plan.host.minimum_bytes},
            {"dense_bytes", plan.dense_bytes},
            {"expert_bytes", source.all_expert_bytes()},
            {"expert_cache_bytes", plan.slot_sizes.bytes(plan.max_slots)},
            {"context", plan.context},
            {"drafters", drafter_names(placement.drafting)},
            {"chunk", plan.chunk_rows}};
  if (plan.gpu) {
    json["gpu_memory_bytes"] = plan.gpu->bytes;
    json["minimum_gpu_memory_bytes"] = plan.gpu->minimum_bytes;
    json["ram_expert_cache_bytes"] = plan.slot_sizes.bytes(plan.ram_slots);
  }
  return json;
}

Json run_json(const RunStatistics& run) {
  return {{"prompt_tokens", run.prompt_tokens},
          {"generated_tokens", run.generated_tokens},
          {"prefill_tokens_per_second", per_second(run.prompt_tokens, run.prefill_seconds)},
          {"decode_tokens_per_second", per_second(run.decode_steps, run.decode_seconds)},
          {"first_token_seconds", run.prefill_seconds},
          {"expert_hit_rate", run.expert_hit_rate},
          {"disk_bytes_read", run.disk_bytes},
          {"experts_left_to_cpu", run.experts_left_to_cpu},
          {"peak_memory_bytes", peak_resident_bytes()}};
}

}  // namespace sluice::cli
