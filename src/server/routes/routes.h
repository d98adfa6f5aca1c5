#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "server/routes/call.h"

namespace sluice::server {

// Sends an error in an API's shape: as the response or, if http.is_streaming(), as the stream's last piece. The
// guards' refusals go through it too. Retry-After is already set where it applies.
using ErrorWriter = void (*)(Exchange& http, const HttpError& error);

enum class Access : uint8_t {
  kKey,   // Needs the API key, if the server has one.
  kOpen,  // For what holds no data, such as the page itself.
};

struct Route {
  std::string_view method;  // GET also answers HEAD.
  std::string_view path;    // A * at the end stands for any rest.
  void (*handler)(const Call&);
  // An unknown path gets the writer of the route whose path starts most like it.
  ErrorWriter write_error;
  Access access = Access::kKey;
  ModelTask task = ModelTask::kGenerate;  // Of the models that can answer it.
};

std::vector<Route> all_routes();

// {"error": {"message", "type", "param", "code"}}, which the routes of no particular API use too.
Json openai_error(const HttpError& error);
void write_openai_error(Exchange& http, const HttpError& error);

void write_ollama_error(Exchange& http, const HttpError& error);

// Each API's part of the table.
std::vector<Route> anthropic_routes();
std::vector<Route> openai_routes();
std::vector<Route> model_list_routes();
std::vector<Route> responses_routes();
std::vector<Route> status_routes();
std::vector<Route> page_routes();
std::vector<Route> ollama_routes();
std::vector<Route> ollama_model_routes();
std::vector<Route> system_one_routes();
std::vector<Route> judgment_routes();
std::vector<Route> retrieval_routes();
std::vector<Route> infill_routes();

}  // namespace sluice::server
