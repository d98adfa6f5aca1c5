// The routes that tell about the server and its model, and run nothing on it.

#include "api/status.h"

#include "api/openai/request.h"
#include "base/encoding/percent.h"
#include "base/os/termination.h"
#include "server/routes/routes.h"
#include "server/state/state.h"

namespace sluice::server {
namespace {

// Of the model that the query names, or else of the one that was used last. It loads none.
Json status_json(const Call& call) {
  const ServerState& server = call.server;
  std::string name = query_value(call.http.request().query, "model");
  if (const std::optional<ModelOffer> offer = server.catalog->find(name)) name = offer->name();
  const std::unique_ptr<ModelPool::Lease> model = server.models->peek(name);
  Json status = model ? service_status_json(model->service()) : idle_status_json(server.models->budget_bytes());
  status["instance"] = {{"id", server.id},
                        {"pid", process_id()},
                        {"model", model ? Json(model->service().model().name) : Json()},
                        {"host", server.options.host},
                        {"port", server.options.port},
                        {"started_at", server.started_at},
                        {"version", SLUICE_VERSION},
                        {"uptime_seconds", server.uptime.seconds()}};
  status["http"] = {{"requests_in_progress", server.requests_in_progress.load()},
                    {"request_bytes", server.memory.used_bytes()},
                    {"request_limit_bytes", server.memory.limit_bytes()}};
  return status;
}

struct Metric {
  std::string_view name;  // A counter's ends in _total.
  const char* place;      // In the status.
  std::string_view help;
};

constexpr Metric kMetrics[] = {
    {"requests_submitted_total", "/requests/submitted", "Requests taken on."},
    {"requests_completed_total", "/requests/completed", "Requests answered to the end."},
    {"requests_cancelled_total", "/requests/cancelled", "Requests whose client left."},
    {"requests_failed_total", "/requests/failed", "Requests that ended in an error."},
    {"requests_queued", "/scheduler/queued", "Requests waiting for their turn."},
    {"requests_prefilling", "/scheduler/prefilling", "Requests whose prompt is being processed."},
    {"requests_decoding", "/scheduler/decoding", "Requests whose answer is being written."},
    {"requests_suspended", "/admission/suspended", "Requests set aside for lack of memory."},
    {"prompt_tokens_total", "/metrics/prompt_tokens", "Prompt tokens processed, without the reused ones."},
    {"prompt_seconds_total", "/metrics/prompt_seconds", "Time spent on prompts."},
    {"generated_tokens_total", "/metrics/generated_tokens", "Tokens generated."},
    {"drafted_tokens_total", "/metrics/drafted_tokens", "Draft tokens that were checked."},
    {"accepted_draft_tokens_total", "/metrics/accepted_draft_tokens", "Draft tokens that were accepted."},
    {"decode_seconds_total", "/metrics/decode_seconds", "Time spent generating."},
    {"prefix_cache_lookups_total", "/cache/lookups", "Prompts looked up in the prefix cache."},
    {"prefix_cache_hits_total", "/cache/hits", "Prompts of which a part was reused."},
    {"prefix_cache_reused_tokens_total", "/cache/reused_tokens", "Prompt tokens reused."},
    {"prefix_cache_memory_bytes", "/cache/memory_bytes", "Size of the prefix cache in memory."},
    {"prefix_cache_disk_bytes", "/cache/disk_bytes", "Size of the prefix cache on disk."},
    {"expert_hits_total", "/experts/hits", "Experts found in the expert cache."},
    {"expert_misses_total", "/experts/misses", "Experts that had to be read."},
    {"expert_read_bytes_total", "/experts/disk_bytes_read", "Bytes of experts read from disk."},
    {"memory_resident_bytes", "/memory_actual/current_bytes", "Resident memory."},
    {"memory_peak_bytes", "/memory_actual/peak_bytes", "Peak resident memory."},
    {"memory_budget_bytes", "/memory_plan/budget_bytes", "The ceiling on resident memory."},
    {"context_tokens", "/maximum_context_tokens", "Longest conversation."},
};

std::string metric_head(std::string_view name, std::string_view help, std::string_view type) {
  return fmt::format("# HELP sluice_{0} {1}\n# TYPE sluice_{0} {2}\n", name, help, type);
}

std::string summary_text(std::string_view name, std::string_view help, const Json& milliseconds) {
  return metric_head(name, help, "summary") +
         fmt::format("sluice_{0}{{quantile=\"0.5\"}} {1}\nsluice_{0}{{quantile=\"0.95\"}} {2}\nsluice_{0}_count {3}\n",
                     name, milliseconds["p50"].get<double>() / 1000, milliseconds["p95"].get<double>() / 1000,
                     milliseconds["samples"].get<uint64_t>());
}

void send_metrics(const Call& call) {
  const Json status = status_json(call);
  std::string text;
  for (const Metric& metric : kMetrics) {
    if (!status.contains(Json::json_pointer(metric.place))) continue;
    text += metric_head(metric.name, metric.help, metric.name.ends_with("_total") ? "counter" : "gauge");
    text += fmt::format("sluice_{} {}\n", metric.name, json_text(status.at(Json::json_pointer(metric.place))));
  }
  if (status.contains("metrics")) {
    text += summary_text("first_token_seconds", "From a request to its first token.", status["metrics"]["ttft_ms"]);
    text += summary_text("token_gap_seconds", "From one token to the next.", status["metrics"]["itl_ms"]);
  }
  call.http.send(200, "text/plain; version=0.0.4; charset=utf-8", text);
}

void send_status(const Call& call) { call.http.send_json(status_json(call)); }

void send_health(const Call& call) {
  const std::unique_ptr<ModelPool::Lease> model = call.server.options.is_private ? nullptr : call.server.models->peek();
  call.http.send_json({{"status", "ok"}, {"model", model ? Json(model->service().model().name) : Json()}});
}

void send_readiness(const Call& call) { call.http.send_json({{"status", "ready"}}); }

void write_probe_error(Exchange& http, const HttpError& error) {
  Json body = openai_error(error);
  if (error.status() == 503) body["status"] = "unavailable";
  http.send_json(body, error.status());
}

void tokenize(const Call& call) {
  const std::string text = call.body.first_of({"content", "prompt"}).required().string().value_or("");
  call.memory.grow(text.size() * kCostPerPromptByte);
  const Tokenizer& tokenizer = call.service.tokenizer();
  std::vector<int32_t> ids =
      call.body["parse_special"].boolean().value_or(true) ? tokenizer.encode(text) : tokenizer.encode_plain(text);
  if (call.body["add_special"].boolean().value_or(false)) {
    const std::vector<int32_t> prefix = tokenizer.prefix();
    ids.insert(ids.begin(), prefix.begin(), prefix.end());
  }
  call.http.send_json({{"tokens", ids}});
}

void apply_template(const Call& call) {
  const Conversation conversation = read_chat_request(call.body).conversation;
  call.http.send_json({{"prompt", call.service.render_prompt(conversation)}});
}

}  // namespace

std::vector<Route> status_routes() {
  return {{"GET", "/health", send_health, write_probe_error, Access::kOpen},
          {"GET", "/ready", send_readiness, write_probe_error, Access::kOpen},
          {"GET", "/status", send_status, write_openai_error},
          {"GET", "/metrics", send_metrics, write_openai_error},
          {"POST", "/tokenize", tokenize, write_openai_error},
          {"POST", "/apply-template", apply_template, write_openai_error}};
}

}  // namespace sluice::server
