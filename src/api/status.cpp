#include "api/status.h"

#include "base/os/system.h"

namespace sluice::api {
namespace {

constexpr int kStatusVersion = 1;

template <class Part, class Whole>
double ratio(Part part, Whole whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

Json milliseconds_json(const Percentiles& seconds) {
  return {{"p50", seconds.p50 * 1000}, {"p95", seconds.p95 * 1000}, {"samples", seconds.samples}};
}

Json model_json(const ModelDescription& model) {
  return {{"name", model.name},
          {"architecture", model.architecture},
          {"quantization", model.quantization},
          {"device", model.device},
          {"on_gpu", model.on_gpu},
          {"parameters", model.parameters},
          {"weight_bytes", model.weight_bytes},
          {"layers", model.layers},
          {"hidden_size", model.hidden_size},
          {"experts", model.experts},
          {"experts_per_token", model.experts_per_token},
          {"context", model.context},
          {"parallel", model.parallel},
          {"can_think", model.can_think},
          {"can_see", model.can_see}};
}

}  // namespace

Json idle_status_json(uint64_t budget_bytes) {
  return {{"schema_version", kStatusVersion},
          {"ready", true},
          {"model", nullptr},
          {"memory_actual", {{"current_bytes", resident_bytes()}, {"peak_bytes", peak_resident_bytes()}}},
          {"memory_plan", {{"budget_bytes", budget_bytes}}}};
}

Json service_status_json(const Service& service) {
  const ModelDescription& model = service.model();
  const auto [requests, work, cache, experts, memory] = service.status();
  Json status = {{"schema_version", kStatusVersion}, {"ready", true}, {"maximum_context_tokens", model.context}};
  status["model"] = model_json(model);
  status["requests"] = {{"submitted", requests.submitted},
                        {"completed", requests.completed},
                        {"cancelled", requests.cancelled},
                        {"failed", requests.failed}};
  status["scheduler"] = {
      {"queued", requests.queued}, {"prefilling", requests.prefilling}, {"decoding", requests.decoding}};
  status["admission"] = {{"waiting", requests.queued},
                         {"suspended", requests.suspended},
                         {"oldest_wait_ms", requests.oldest_wait_seconds * 1000}};
  status["metrics"] = {{"prompt_tokens", work.prompt_tokens},
                       {"generated_tokens", work.generated_tokens},
                       {"prompt_seconds", work.prompt_seconds},
                       {"decode_seconds", work.decode_seconds},
                       {"prefill_tokens_per_second", ratio(work.prompt_tokens, work.prompt_seconds)},
                       {"decode_tokens_per_second", ratio(work.generated_tokens, work.decode_seconds)},
                       {"drafted_tokens", work.drafted_tokens},
                       {"accepted_draft_tokens", work.accepted_tokens},
                       {"draft_acceptance_rate", ratio(work.accepted_tokens, work.drafted_tokens)},
                       {"ttft_ms", milliseconds_json(work.first_token_seconds)},
                       {"itl_ms", milliseconds_json(work.token_gap_seconds)}};
  status["cache"] = {{"lookups", cache.lookups},
                     {"hits", cache.hits},
                     {"cold_misses", cache.lookups - cache.hits},
                     {"hit_rate", ratio(cache.hits, cache.lookups)},
                     {"reused_tokens", cache.reused_tokens},
                     {"answers_to_prepare", cache.answers_to_prepare},
                     {"prepared_tokens", cache.prepared_tokens},
                     {"checkpoints", cache.checkpoints},
                     {"memory_bytes", cache.memory_bytes},
                     {"memory_limit_bytes", cache.memory_limit},
                     {"disk_bytes", cache.disk_bytes},
                     {"disk_limit_bytes", cache.disk_limit}};
  const ImageStatus images = service.image_status();
  status["images"] = {{"encoded", images.encoded}, {"encoding_seconds", images.encoding_seconds}};
  status["experts"] = {{"total", experts.total},
                       {"slots", experts.slots},
                       {"hits", experts.hits},
                       {"misses", experts.misses},
                       {"hit_rate", ratio(experts.hits, experts.hits + experts.misses)},
                       {"disk_bytes_read", experts.disk_bytes_read}};
  status["memory_actual"] = {{"current_bytes", memory.resident}, {"peak_bytes", memory.peak}};
  status["memory_plan"] = {{"budget_bytes", memory.budget},       {"gpu_budget_bytes", memory.gpu_budget},
                           {"dense_bytes", memory.dense},         {"expert_cache_bytes", memory.expert_cache},
                           {"sequences_bytes", memory.sequences}, {"workspace_bytes", memory.workspace}};
  return status;
}

}  // namespace sluice::api
