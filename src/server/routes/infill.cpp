// llama.cpp's /infill, which its plug-ins for Vim and VS Code call.

#include "api/infill.h"

#include "server/routes/routes.h"

namespace sluice::server {
namespace infill {
namespace {

void add_timings(Json& timings, const std::string& name, int tokens, double seconds) {
  timings[name + "_n"] = tokens;
  timings[name + "_ms"] = 1000 * seconds;
  timings[name + "_per_token_ms"] = tokens > 0 ? 1000 * seconds / tokens : 0;
  timings[name + "_per_second"] = seconds > 0 ? tokens / seconds : 0;
}

Json result_json(const Call& call, const Finished& finished, const std::string& content) {
  const Usage& usage = finished.usage;
  const Ending ending = finished.ending;
  Json timings = {{"cache_n", usage.cached_tokens}};
  add_timings(timings, "prompt", usage.prompt_tokens - usage.cached_tokens, usage.prompt_seconds);
  add_timings(timings, "predicted", usage.generated_tokens, usage.decode_seconds);
  return {{"content", content},
          {"model", call.service.model().name},
          {"stop", true},
          {"stop_type", ending == Ending::kLength       ? "limit"
                        : ending == Ending::kStopString ? "word"
                                                        : "eos"},
          {"stopping_word", finished.stop_string},
          {"truncated", false},
          {"tokens_evaluated", usage.prompt_tokens},
          {"tokens_cached", usage.cached_tokens},
          {"tokens_predicted", usage.generated_tokens},
          {"timings", timings}};
}

// A path such as "timings/prompt_n" becomes a key as it stands.
Json selected(const Json& result, const std::vector<std::string>& paths) {
  if (paths.empty()) return result;
  const Json all = result.flatten();
  Json chosen = Json::object();
  for (const std::string& path : paths) {
    if (result.contains(path)) chosen[path] = result[path];
    if (all.contains('/' + path)) chosen[path] = all['/' + path];
  }
  return chosen;
}

void complete(const Call& call) {
  const std::vector<std::string> paths = call.body["response_fields"].strings();
  const bool streams = call.body["stream"].boolean().value_or(false);
  const std::unique_ptr<Reply> reply = call.service.start(read_infill_request(call.body));
  if (!streams) {
    const Finished finished = await_reply(call, *reply);
    return call.http.send_json(selected(result_json(call, finished, finished.message.content), paths));
  }
  call.http.begin_events();
  const auto write = [&](const std::string& text) { call.http.write_event("", {{"content", text}, {"stop", false}}); };
  const auto on_event = [&](const ReplyEvent& event) {
    if (const auto* delta = std::get_if<TextDelta>(&event)) write(delta->text);
  };
  const Finished finished = stream_reply(call, *reply, on_event, [&] { write(""); });
  call.http.write_event("", selected(result_json(call, finished, ""), paths));
}

}  // namespace
}  // namespace infill

std::vector<Route> infill_routes() { return {{"POST", "/infill", infill::complete, write_openai_error}}; }

}  // namespace sluice::server
