// The list of models that OpenAI's, Anthropic's and System One's clients ask for.

#include "server/routes/model_list.h"

#include "server/routes/routes.h"
#include "server/state/state.h"

namespace sluice::server {
namespace {

// They all ask at the same path, so this has the fields of each.
Json model_entry(const Call& call, const ModelPool::Listed& listed) {
  const ModelDescription& model = listed.offer.description;
  const ModelPool::State state = listed.state;
  return {{"id", model.name},
          {"object", "model"},
          {"created", call.server.started_at},
          {"owned_by", "sluice"},
          {"max_model_len", model.context},
          {"context_length", model.context},
          {"type", "model"},
          {"display_name", model.name},
          {"created_at", timestamp(call.server.started_at)},
          {"lifecycle", "active"},
          {"max_input_tokens", model.context},
          {"max_tokens", model.context},
          {"sluice",
           {{"state", state == ModelPool::State::kLoaded    ? "loaded"
                      : state == ModelPool::State::kLoading ? "loading"
                                                            : "stored"},
            {"progress", listed.progress},
            {"task", model.task == ModelTask::kGenerate ? "generate"
                     : model.task == ModelTask::kEmbed  ? "embed"
                                                        : "rerank"},
            {"can_see", model.can_see},
            {"can_think", model.can_think}}}};
}

void list_models(const Call& call) {
  Json entries = Json::array(), judges = Json::array();
  for (const ModelPool::Listed& listed : list_offered(call)) {
    const ModelDescription& model = listed.offer.description;
    entries.push_back(model_entry(call, listed));
    if (model.task != ModelTask::kGenerate) continue;
    judges.push_back({{"name", model.name},
                      {"description", fmt::format("{}, {}", model.architecture, model.quantization)},
                      {"release_date", ""}});
  }
  // System One's clients read `models` and this header.
  call.http.add_header("x-typesafe-request-id", new_id("req_"));
  call.http.send_json({{"object", "list"},
                       {"data", entries},
                       {"has_more", false},
                       {"first_id", entries.empty() ? Json() : entries.front()["id"]},
                       {"last_id", entries.empty() ? Json() : entries.back()["id"]},
                       {"models", judges}});
}

void show_model(const Call& call) {
  call.http.send_json(model_entry(call, find_offered(call, std::string(call.path_rest))));
}

const std::string& listed_name(const ModelPool::Listed& model) { return model.offer.name(); }

ModelPool::Listed state_among(const std::vector<ModelPool::Listed>& active, const ModelOffer& offer) {
  const auto found = std::ranges::find(active, offer.name(), listed_name);
  return found == active.end() ? ModelPool::Listed{.offer = offer} : *found;
}

}  // namespace

ModelPool::Listed with_state(const Call& call, const ModelOffer& offer) {
  return state_among(call.server.models->list(), offer);
}

std::vector<ModelPool::Listed> list_offered(const Call& call) {
  const std::vector<ModelOffer> offers = call.server.catalog->list();
  const std::vector<ModelPool::Listed> active = call.server.models->list();
  std::vector<ModelPool::Listed> models;
  models.reserve(offers.size() + active.size());
  for (const ModelOffer& offer : offers) models.push_back(state_among(active, offer));
  // Such as the bundled model, which is offered by name only.
  for (const ModelPool::Listed& model : active) {
    if (std::ranges::count(models, model.offer.name(), listed_name) == 0) models.push_back(model);
  }
  return models;
}

ModelPool::Listed find_offered(const Call& call, const std::string& name) {
  if (const std::optional<ModelOffer> offer = call.server.catalog->find(name)) return with_state(call, *offer);
  // Ollama's command line looks for the words "not found".
  throw HttpError(404, "model_not_found", fmt::format("model '{:.200}' not found; GET /v1/models lists them", name),
                  "model");
}

std::vector<Route> model_list_routes() {
  return {{"GET", "/v1/models", list_models, write_openai_error},
          {"GET", "/v1/models/*", show_model, write_openai_error}};
}

}  // namespace sluice::server
