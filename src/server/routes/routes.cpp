#include "server/routes/routes.h"

namespace sluice::server {

std::vector<Route> all_routes() {
  std::vector<Route> routes;
  const auto add = [&routes](const std::vector<Route>& more) { routes.insert(routes.end(), more.begin(), more.end()); };
  add(openai_routes());
  add(model_list_routes());
  add(responses_routes());
  add(anthropic_routes());
  add(status_routes());
  add(page_routes());
  add(ollama_routes());
  add(ollama_model_routes());
  add(system_one_routes());
  add(judgment_routes());
  add(retrieval_routes());
  add(infill_routes());
  return routes;
}

Json openai_error(const HttpError& error) {
  const int status = error.status();
  const char* type = status == 401   ? "authentication_error"
                     : status == 403 ? "permission_error"
                     : status == 429 ? "rate_limit_error"
                     : status >= 500 ? "server_error"
                                     : "invalid_request_error";
  const Json param = error.field().empty() ? Json() : Json(error.field());
  return {{"error", {{"message", error.what()}, {"type", type}, {"param", param}, {"code", error.code()}}}};
}

void write_openai_error(Exchange& http, const HttpError& error) {
  if (http.is_streaming()) return http.write_event("", openai_error(error));
  http.send_json(openai_error(error), error.status());
}

}  // namespace sluice::server
