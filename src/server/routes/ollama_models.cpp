// Ollama's API: describing, pulling and deleting models.

#include <cmath>

#include "base/encoding/ascii.h"
#include "base/encoding/digest.h"
#include "base/io/file.h"
#include "server/http/request_body.h"
#include "server/routes/model_list.h"
#include "server/routes/routes.h"
#include "server/state/requested_model.h"
#include "server/state/state.h"
#include "store/model_files.h"
#include "store/others/usual_tag.h"
#include "store/pull.h"
#include "store/stored_models.h"

namespace sluice::server {
namespace {

// Ollama's command line shows a time this far away as "Forever".
constexpr double kForeverSeconds = 200 * 365 * 86400.0;
constexpr size_t kLeastPullBytes = 64 * kMiB, kMostPullBytes = 512 * kMiB;

std::string modified_at(const ModelOffer& offer) { return timestamp(offer.changed_at / 1'000'000'000); }

Json details(const ModelDescription& model) {
  const double millions = static_cast<double>(model.parameters) / 1e6;
  const std::string size = millions < 1000 ? fmt::format("{:.1f}M", millions) : fmt::format("{:.1f}B", millions / 1000);
  return {{"parent_model", ""},           {"format", "sluice"},
          {"family", model.architecture}, {"families", Json::array({model.architecture})},
          {"parameter_size", size},       {"quantization_level", model.quantization}};
}

Json listing(const ModelOffer& offer) {
  const ModelDescription& model = offer.description;
  // Clients only tell models apart by the digest, so it need not cost a read of the weights.
  const std::string digest = sha256_hex(fmt::format("{} {} {}", model.name, model.quantization, model.weight_bytes));
  return {{"name", model.name},         {"model", model.name}, {"modified_at", modified_at(offer)},
          {"size", model.weight_bytes}, {"digest", digest},    {"details", details(model)}};
}

void list_tags(const Call& call) {
  Json models = Json::array();
  for (const ModelPool::Listed& listed : list_offered(call)) models.push_back(listing(listed.offer));
  call.http.send_json({{"models", models}});
}

void list_running(const Call& call) {
  Json models = Json::array();
  for (const ModelPool::Listed& listed : call.server.models->list()) {
    if (listed.state != ModelPool::State::kLoaded) continue;
    const ModelDescription& model = listed.offer.description;
    const ServiceStatus::Memory& memory = listed.status.memory;
    const uint64_t size = memory.dense + memory.expert_cache + memory.sequences + memory.workspace;
    const auto seconds_left = static_cast<int64_t>(std::ceil(std::min(listed.seconds_left, kForeverSeconds)));
    models.push_back(listing(listed.offer));
    models.back().update({{"size", size},
                          {"size_vram", model.on_gpu ? size : 0},
                          {"expires_at", timestamp(unix_seconds() + seconds_left)},
                          {"context_length", model.context},
                          {"device", model.device},
                          {"expires_in", std::isinf(listed.seconds_left) ? Json() : Json(seconds_left)}});
  }
  call.http.send_json({{"models", models}});
}

// Ollama's own client sends both fields, and leaves one empty.
std::string asked_name(const Field& body) {
  const std::string name = body["model"].loose_text();
  return name.empty() ? body["name"].loose_text() : name;
}

void show_details(const Call& call) {
  // Where a pulled model would be offered, the 404 makes `ollama run` pull it.
  Catalog& catalog = *call.server.catalog;
  const std::string name = asked_name(call.body);
  const ModelOffer offer = catalog.offers_all() && !name.empty()
                               ? find_offered(call, name).offer
                               : with_state(call, catalog.choose(name, ModelTask::kGenerate)).offer;
  const ModelDescription& model = offer.description;
  const std::string prefix = model.architecture + ".";
  Json capabilities = model.task == ModelTask::kGenerate
                          ? Json::array({"completion", "tools"})
                          : Json::array({model.task == ModelTask::kEmbed ? "embedding" : "rerank"});
  if (model.can_infill) capabilities.push_back("insert");
  if (model.can_think) capabilities.push_back("thinking");
  if (model.can_see) capabilities.push_back("vision");
  call.http.send_json({{"modelfile", ""},
                       {"template", ""},
                       {"parameters", fmt::format("num_ctx {}", model.context)},
                       {"details", details(model)},
                       {"model_info",
                        {{"general.architecture", model.architecture},
                         {"general.basename", model.name},
                         {"general.parameter_count", model.parameters},
                         {prefix + "context_length", model.context},
                         {prefix + "block_count", model.layers},
                         {prefix + "embedding_length", model.hidden_size},
                         {prefix + "expert_count", model.experts},
                         {prefix + "expert_used_count", model.experts_per_token}}},
                       {"capabilities", capabilities},
                       {"modified_at", modified_at(offer)}});
}

// Only a program on this machine may fill or empty its disk: not the network, a proxy's clients or a web page.
void check_may_manage(const Call& call) {
  const HttpRequest& request = call.http.request();
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(request.headers, [name](const auto& header) { return header.first == name; });
  };
  const char* reason = !call.server.is_on_loopback                  ? "the server listens beyond loopback"
                       : !call.server.options.allowed_hosts.empty() ? "the server has --allowed-host"
                       : has("origin")                              ? "the request has an Origin"
                       : has("forwarded") || has("x-forwarded-for") ? "the request came through a proxy"
                                                                    : nullptr;
  if (!reason) return;
  throw HttpError(403, "management_not_allowed",
                  fmt::format("{} is off, since {}; use `sluice pull` and `sluice remove`", request.path, reason));
}

std::string name_to_manage(const Field& body) {
  const std::string name = asked_name(body);
  if (name.empty()) body["model"].refuse("must name a model");
  return without_usual_tag(name);
}

void pull_model(const Call& call) {
  check_may_manage(call);
  const std::string asked = name_to_manage(call.body);
  const std::optional<HubName> name = HubName::parse(asked);
  if (!name) {
    throw HttpError(400, "invalid_value",
                    fmt::format("'{:.200}' is no Hugging Face repository or short name, and Sluice does not pull from "
                                "Ollama's registry; try hf.co/OWNER/REPO:Q4_K_M, or see `sluice pull --help`",
                                asked));
  }
  const bool streams = call.body["stream"].boolean().value_or(true);
  const auto send = [&](const Json& line) {
    if (streams) call.http.write_line(line);
  };
  if (streams) call.http.begin_lines();
  send({{"status", "pulling manifest"}});
  PackSettings settings;
  settings.observer.tell = [](const std::string&) {};
  settings.observer.progress = [&](const std::string& activity) -> PackProgress {
    // A client draws one bar for each digest.
    return [&, activity, digest = "sha256:" + sha256_hex(asked + activity)](uint64_t done, uint64_t total) {
      try {
        unless_client_leaves(call.http)();
        send({{"status", activity}, {"digest", digest}, {"total", total}, {"completed", done}});
      } catch (const ClientGone&) {
        throw Interruption("the client left");  // Which keeps the work for the next pull.
      }
    };
  };
  call.server.models->borrow(kLeastPullBytes, kMostPullBytes, unless_client_leaves(call.http), [&](size_t bytes) {
    settings.memory_bytes = bytes;
    const PullOutcome outcome = pull(*name, settings);
    if (const std::string notes = trimmed(outcome.notes()); !notes.empty()) send({{"status", notes}});
  });
  const Json success{{"status", "success"}};
  streams ? send(success) : call.http.send_json(success);
}

void delete_model(const Call& call) {
  check_may_manage(call);
  const Json body = read_json_body(call.http, call.server.options.max_request_bytes, call.memory);
  const std::string asked = name_to_manage(Field(body));
  std::optional<StoredModel> model;
  if (const std::string problem = describe_failure([&] { model = find_model_to_remove(asked); }); !model)
    throw HttpError(404, "model_not_found", problem);
  std::error_code missing;
  for (const ModelPool::Listed& active : call.server.models->list()) {
    if (std::filesystem::equivalent(canonical_path(active.offer.location), model->path, missing))
      call.server.models->unload(active.offer.name(), unless_client_leaves(call.http));
  }
  remove_stored_model(*model);
  call.http.send(200, "", "");
}

}  // namespace

std::vector<Route> ollama_model_routes() {
  return {{"GET", "/api/tags", list_tags, write_ollama_error},
          {"GET", "/api/ps", list_running, write_ollama_error},
          {"POST", "/api/show", show_details, write_ollama_error},
          {"POST", "/api/pull", pull_model, write_ollama_error},
          {"DELETE", "/api/delete", delete_model, write_ollama_error}};
}

}  // namespace sluice::server
