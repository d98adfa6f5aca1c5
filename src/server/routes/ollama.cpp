// Ollama's API: its answers.

#include <fmt/format.h>

#include "api/logprobs.h"
#include "api/ollama/request.h"
#include "api/stamps.h"
#include "base/stopwatch.h"
#include "server/routes/model_list.h"
#include "server/routes/routes.h"
#include "server/state/requested_model.h"
#include "server/state/state.h"

namespace sluice::server {
namespace {

// Clients turn features on by this number. It is the release of Ollama whose API is followed here.
constexpr std::string_view kApiVersion = "0.12.11";

int64_t nanoseconds(double seconds) { return static_cast<int64_t>(seconds * 1e9); }

enum class Endpoint : uint8_t { kChat, kGenerate };

// The response to /api/chat or /api/generate, which differ only in where the text stands.
class Responder {
 public:
  Responder(const Call& call, Endpoint endpoint)
      : call_(call), endpoint_(endpoint), streams_(call.body["stream"].boolean().value_or(true)) {}

  // Clients send an empty request to have the model loaded, or with a keep_alive of 0 unloaded.
  void acknowledge() {
    const bool unloads = call_.model.keep_seconds() == 0;
    const std::string name = unloads ? unload() : call_.service.model().name;
    Json last = line({}, true, name);
    last["done_reason"] = unloads ? "unload" : "load";
    call_.http.send_json(last);
  }

  // Sends all but the last line, if the response is a stream.
  Finished follow(Reply& reply) {
    if (!streams_) {
      Finished finished = await_reply(call_, reply);
      if (finished.last_call_is_cut) finished.message.calls.pop_back();
      logprobs_ = finished.logprobs;
      return finished;
    }
    call_.http.begin_lines();
    return stream_reply(
        call_, reply, [this](const ReplyEvent& event) { forward(event); }, [this] { write({}); });
  }

  void finish(const Finished& finished, const Json& more = Json::object()) {
    const Usage& usage = finished.usage;
    Json last = line(streams_ ? Message{} : finished.message, true, call_.model.name());
    last.update({{"done_reason", finished.ending == Ending::kLength ? "length" : "stop"},
                 {"total_duration", nanoseconds(stopwatch_.seconds())},
                 {"load_duration", nanoseconds(call_.model.load_seconds())},
                 {"prompt_eval_count", usage.prompt_tokens},
                 {"prompt_eval_cached_count", usage.cached_tokens},
                 {"prompt_eval_duration", nanoseconds(usage.prompt_seconds)},
                 {"eval_count", usage.generated_tokens},
                 {"eval_duration", nanoseconds(usage.decode_seconds)}});
    last.update(more);
    if (streams_) return call_.http.write_line(last);
    call_.http.send_json(last);
  }

 private:
  // A slip in the name must not cost the default model its cache.
  std::string unload() const {
    const std::string asked = call_.body["model"].loose_text();
    const ServerState& server = call_.server;
    std::string name =
        (asked.empty() ? server.catalog->choose("", ModelTask::kGenerate) : find_offered(call_, asked).offer).name();
    server.models->unload(name, unless_client_leaves(call_.http));
    return name;
  }

  void forward(const ReplyEvent& event) {
    if (const auto* token = std::get_if<TokenLogprobs>(&event)) logprobs_.push_back(*token);
    if (const auto* delta = std::get_if<ReasoningDelta>(&event)) write({.reasoning = delta->text});
    if (const auto* delta = std::get_if<TextDelta>(&event)) write({.content = delta->text});
    if (const auto* start = std::get_if<CallStart>(&event)) open_call_ = {start->id, start->name, ""};
    if (const auto* delta = std::get_if<CallDelta>(&event)) open_call_.arguments += delta->arguments;
    if (std::holds_alternative<CallEnd>(event)) write({.calls = {open_call_}});
  }

  void write(const Message& part) { call_.http.write_line(line(part, false, call_.model.name())); }

  // Takes the logprobs that have gathered since the last line.
  Json line(const Message& part, bool done, const std::string& model) {
    Json result = {{"model", model}, {"created_at", timestamp(unix_seconds())}};
    const bool is_chat = endpoint_ == Endpoint::kChat;
    if (is_chat) result["message"] = {{"role", "assistant"}};
    Json& texts = is_chat ? result["message"] : result;
    texts[is_chat ? "content" : "response"] = part.content;
    if (!part.reasoning.empty()) texts["thinking"] = part.reasoning;
    for (const ToolCall& call : part.calls) {
      const Json function = {{"index", calls_sent_++}, {"name", call.name}, {"arguments", Json::parse(call.arguments)}};
      texts["tool_calls"].push_back({{"id", call.id}, {"function", function}});
    }
    for (const TokenLogprobs& token : std::exchange(logprobs_, {})) result["logprobs"].push_back(logprob_entry(token));
    result["done"] = done;
    return result;
  }

  const Call& call_;
  Endpoint endpoint_;
  bool streams_;
  Stopwatch stopwatch_;
  std::vector<TokenLogprobs> logprobs_;
  ToolCall open_call_;
  int calls_sent_ = 0;
};

void chat(const Call& call) {
  Responder responder(call, Endpoint::kChat);
  const ChatRequest request = read_ollama_chat(call.body);
  if (request.conversation.messages.empty()) return responder.acknowledge();
  responder.finish(responder.follow(*call.service.start(request)));
}

void generate(const Call& call) {
  Responder responder(call, Endpoint::kGenerate);
  const bool has_suffix = !call.body["suffix"].string().value_or("").empty();
  if (call.body["prompt"].string().value_or("").empty() && !has_suffix) return responder.acknowledge();
  if (call.body["raw"].boolean().value_or(false) || has_suffix) {
    return responder.finish(responder.follow(*call.service.start(read_ollama_raw(call.body))));
  }
  ChatRequest request = read_ollama_generate(call.body, call.service);
  const Finished finished = responder.follow(*call.service.start(request));
  std::vector<Message>& messages = request.conversation.messages;
  messages.push_back({.role = Role::kAssistant, .content = finished.message.content});
  responder.finish(finished, {{"context", ollama_context(messages, call.service.tokenizer())}});
}

void version(const Call& call) { call.http.send_json({{"version", kApiVersion}, {"sluice", SLUICE_VERSION}}); }

}  // namespace

void write_ollama_error(Exchange& http, const HttpError& error) {
  const Json body = {{"error", error.what()}};
  if (http.is_streaming()) return http.write_line(body);
  http.send_json(body, error.status());
}

std::vector<Route> ollama_routes() {
  return {{"POST", "/api/chat", chat, write_ollama_error},
          {"POST", "/api/generate", generate, write_ollama_error},
          {"GET", "/api/version", version, write_ollama_error}};
}

}  // namespace sluice::server
