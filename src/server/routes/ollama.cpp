// Ollama's API: its answers, and its descriptions of the model.

#include <fmt/format.h>

#include "api/logprobs.h"
#include "api/ollama/request.h"
#include "api/stamps.h"
#include "base/encoding/digest.h"
#include "base/stopwatch.h"
#include "server/routes/routes.h"

namespace sluice::server {
namespace {

// Clients turn features on by this number. It is the release of Ollama whose API is followed here.
constexpr std::string_view kApiVersion = "0.12.11";
constexpr std::string_view kNever = "2200-01-01T00:00:00Z";

const int64_t kStartSeconds = unix_seconds();

int64_t nanoseconds(double seconds) { return static_cast<int64_t>(seconds * 1e9); }

void write_line(Exchange& http, const Json& line) { http.write(json_text(line) + "\n"); }

void write_ollama_error(Exchange& http, const HttpError& error) {
  const Json body = {{"error", error.what()}};
  if (http.is_streaming()) return write_line(http, body);
  http.send_json(body, error.status());
}

// A number of seconds, or a text such as "0s" or "0m0s".
bool is_zero_duration(const Field& duration) {
  if (!duration.is_string()) return duration.json() == 0;
  const std::string text = duration.loose_text();
  return text.find('0') != std::string::npos && text.find_first_of("123456789") == std::string::npos;
}

enum class Endpoint : uint8_t { kChat, kGenerate };

// The response to /api/chat or /api/generate, which differ only in where the text stands.
class Responder {
 public:
  Responder(const Call& call, Endpoint endpoint)
      : call_(call), endpoint_(endpoint), streams_(call.body["stream"].boolean().value_or(true)) {}

  // Clients send an empty request to have the model loaded, or with a keep_alive of 0 unloaded.
  void acknowledge() {
    if (const Field keep_alive = call_.body["keep_alive"]; is_zero_duration(keep_alive))
      keep_alive.refuse("cannot unload the model: it stays loaded until `sluice serve` is stopped");
    Json last = line({}, true);
    last["done_reason"] = "load";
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
    call_.http.begin_stream("application/x-ndjson");
    return stream_reply(
        call_, reply, [this](const ReplyEvent& event) { forward(event); }, [this] { write({}); });
  }

  void finish(const Finished& finished, const Json& more = Json::object()) {
    const Usage& usage = finished.usage;
    Json last = line(streams_ ? Message{} : finished.message, true);
    last.update({{"done_reason", finished.ending == Ending::kLength ? "length" : "stop"},
                 {"total_duration", nanoseconds(stopwatch_.seconds())},
                 {"load_duration", 0},
                 {"prompt_eval_count", usage.prompt_tokens},
                 {"prompt_eval_cached_count", usage.cached_tokens},
                 {"prompt_eval_duration", nanoseconds(usage.prompt_seconds)},
                 {"eval_count", usage.generated_tokens},
                 {"eval_duration", nanoseconds(usage.decode_seconds)}});
    last.update(more);
    if (streams_) return write_line(call_.http, last);
    call_.http.send_json(last);
  }

 private:
  void forward(const ReplyEvent& event) {
    if (const auto* token = std::get_if<TokenLogprobs>(&event)) logprobs_.push_back(*token);
    if (const auto* delta = std::get_if<ReasoningDelta>(&event)) write({.reasoning = delta->text});
    if (const auto* delta = std::get_if<TextDelta>(&event)) write({.content = delta->text});
    if (const auto* start = std::get_if<CallStart>(&event)) open_call_ = {start->id, start->name, ""};
    if (const auto* delta = std::get_if<CallDelta>(&event)) open_call_.arguments += delta->arguments;
    if (std::holds_alternative<CallEnd>(event)) write({.calls = {open_call_}});
  }

  void write(const Message& part) { write_line(call_.http, line(part, false)); }

  // Takes the logprobs that have gathered since the last line.
  Json line(const Message& part, bool done) {
    Json result = {{"model", call_.service.model().name}, {"created_at", timestamp(unix_seconds())}};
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

Json details(const ModelDescription& model) {
  const double millions = static_cast<double>(model.parameters) / 1e6;
  const std::string size = millions < 1000 ? fmt::format("{:.1f}M", millions) : fmt::format("{:.1f}B", millions / 1000);
  return {{"parent_model", ""},           {"format", "sluice"},
          {"family", model.architecture}, {"families", Json::array({model.architecture})},
          {"parameter_size", size},       {"quantization_level", model.quantization}};
}

Json listing(const ModelDescription& model) {
  // Clients only tell models apart by the digest, so it need not cost a read of the weights.
  const std::string digest = sha256_hex(fmt::format("{} {} {}", model.name, model.quantization, model.weight_bytes));
  return {{"name", model.name},         {"model", model.name}, {"modified_at", timestamp(kStartSeconds)},
          {"size", model.weight_bytes}, {"digest", digest},    {"details", details(model)}};
}

void tags(const Call& call) { call.http.send_json({{"models", Json::array({listing(call.service.model())})}}); }

void running(const Call& call) {
  const ModelDescription& model = call.service.model();
  const ServiceStatus::Memory memory = call.service.status().memory;
  const uint64_t size = memory.dense + memory.expert_cache + memory.sequences + memory.workspace;
  Json entry = listing(model);
  entry.update({{"size", size},
                {"size_vram", model.on_gpu ? size : 0},
                {"expires_at", kNever},
                {"context_length", model.context}});
  call.http.send_json({{"models", Json::array({entry})}});
}

void show(const Call& call) {
  const ModelDescription& model = call.service.model();
  const std::string prefix = model.architecture + ".";
  Json capabilities = Json::array({"completion", "tools"});
  if (model.task != ModelTask::kGenerate)
    capabilities = Json::array({model.task == ModelTask::kEmbed ? "embedding" : "rerank"});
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
                       {"modified_at", timestamp(kStartSeconds)}});
}

void version(const Call& call) { call.http.send_json({{"version", kApiVersion}, {"sluice", SLUICE_VERSION}}); }

}  // namespace

std::vector<Route> ollama_routes() {
  return {{"POST", "/api/chat", chat, write_ollama_error}, {"POST", "/api/generate", generate, write_ollama_error},
          {"POST", "/api/show", show, write_ollama_error}, {"GET", "/api/tags", tags, write_ollama_error},
          {"GET", "/api/ps", running, write_ollama_error}, {"GET", "/api/version", version, write_ollama_error}};
}

}  // namespace sluice::server
