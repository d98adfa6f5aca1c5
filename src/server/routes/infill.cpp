// llama.cpp's /infill, which its plug-ins for Vim and VS Code call.

#include <algorithm>
#include <array>

#include "api/request_options.h"
#include "server/routes/routes.h"

namespace sluice::server {
namespace infill {
namespace {

// The plug-ins always list these. Sluice has its own order of the first five, and nothing like the last.
void check_samplers(const Field& samplers) {
  constexpr std::array<std::string_view, 6> kKnown{"penalties", "top_k", "top_p", "min_p", "temperature", "infill"};
  for (const std::string& name : samplers.strings()) {
    if (std::ranges::count(kKnown, name) == 0)
      samplers.refuse(fmt::format("names '{:.40}', which is not supported", name));
  }
}

TextRequest read_request(const Field& body) {
  TextRequest request;
  request.options.sampling = read_sampling(body, {"samplers", "n_indent", "t_max_predict_ms"});
  check_samplers(body["samplers"]);
  request.options.max_tokens = read_token_limit(body.first_of({"n_predict", "max_tokens"}));
  request.options.stop_strings = read_stop_strings(body["stop"]);
  // Its `prompt` is the cursor's own line, up to the cursor.
  request.prompt = body["input_prefix"].required().string().value_or("") + body["prompt"].string().value_or("");
  Infill& infill = request.infill.emplace();
  infill.suffix = body["input_suffix"].required().string().value_or("");
  for (const Field& file : body["input_extra"].items()) {
    infill.other_files.push_back(
        {file.object()["filename"].string().value_or("other"), file["text"].required().string().value_or("")});
  }
  infill.least_indent = body["n_indent"].integer(0).value_or(0);
  if (const double limit = body["t_max_predict_ms"].number(-1, 1e12).value_or(0); limit > 0)
    infill.max_seconds = limit / 1000;
  return request;
}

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
  const std::unique_ptr<Reply> reply = call.service.start(read_request(call.body));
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
