#include "base/encoding/percent.h"
#include "base/io/console.h"
#include "base/sizes.h"
#include "base/stopwatch.h"
#include "chat/attachments.h"
#include "cli/chat/answerer.h"
#include "cli/chat/message_json.h"
#include "cli/remote_model.h"

namespace sluice::cli {
namespace {

// As base64, this leaves room for the text within a server's default limit on a request.
constexpr size_t kReplayedImageBytes = 22 * kMiB;

// The last message keeps its images, and the others the newest that fit beside those.
std::vector<Message> with_images_that_fit(std::vector<Message> messages) {
  size_t bytes = 0;
  for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
    for (AttachedImage& image : message->images) {
      const size_t size = image.file ? image.file->size() : 0;
      if (message == messages.rbegin() || bytes + size <= kReplayedImageBytes) {
        bytes += size;
      } else {
        image.problem = "the conversation's images are too large";
      }
    }
    if (!message->images.empty()) note_unreadable_images(*message);
  }
  return messages;
}

Json request_json(const ChatRequest& request, const std::string& model) {
  Json body{{"model", model},
            {"messages", Json::array()},
            {"stream", true},
            {"stream_options", {{"include_usage", true}}},
            {"return_progress", true}};
  for (const Message& message : with_images_that_fit(request.conversation.messages))
    body["messages"].push_back(request_message_json(message));
  for (const Tool& tool : request.conversation.tools) {
    const Json function{{"name", tool.name}, {"description", tool.description}, {"parameters", tool.parameters}};
    body["tools"].push_back({{"type", "function"}, {"function", function}});
  }
  if (const std::optional<bool> thinking = request.conversation.thinking) {
    body["chat_template_kwargs"]["enable_thinking"] = *thinking;
  }
  const auto set = [&body](const char* key, const auto& value) {
    if (value) body[key] = *value;
  };
  const SamplingChoices& sampling = request.options.sampling;
  set("max_tokens", request.options.max_tokens);
  set("thinking_budget", request.thinking_budget);
  set("temperature", sampling.temperature);
  set("top_k", sampling.top_k);
  set("top_p", sampling.top_p);
  set("min_p", sampling.min_p);
  set("presence_penalty", sampling.presence_penalty);
  set("frequency_penalty", sampling.frequency_penalty);
  set("repetition_penalty", sampling.repetition_penalty);
  set("seed", sampling.seed);
  return body;
}

// Turns the chunks of a streamed completion back into events. Times are as seen from here, unless the server gives its
// own.
class ChunkReader {
 public:
  explicit ChunkReader(FunctionRef<void(const ReplyEvent&)> on_event) : on_event_(on_event) {}

  void read(const Json& chunk) {
    if (chunk.contains("error")) fail("the server failed: {}", error_message(chunk));
    if (const Json progress = field(chunk, "prompt_progress", Json()); progress.is_object()) {
      on_event_(PromptProgress{field(progress, "total", 0), field(progress, "cache", 0),
                               field(progress, "processed", 0), field(progress, "time_ms", 0.0) / 1000});
    }
    for (const Json& choice : field(chunk, "choices", Json::array())) {
      read_delta(field(choice, "delta", Json()));
      if (const std::string reason = text_field(choice, "finish_reason"); !reason.empty()) read_ending(reason);
    }
    if (const Json usage = field(chunk, "usage", Json()); usage.is_object()) {
      result_.usage.prompt_tokens = field(usage, "prompt_tokens", 0);
      result_.usage.cached_tokens = field(field(usage, "prompt_tokens_details", Json()), "cached_tokens", 0);
      result_.usage.generated_tokens = field(usage, "completion_tokens", 0);
      result_.usage.prompt_seconds = field(usage, "prefill_ms", result_.usage.prompt_seconds * 1000) / 1000;
      result_.usage.decode_seconds = field(usage, "generation_ms", result_.usage.decode_seconds * 1000) / 1000;
    }
  }

  Finished finish() {
    if (!has_ended_) fail("the server's answer broke off");
    return std::move(result_);
  }

 private:
  void emit(const ReplyEvent& event) {
    if (result_.usage.prompt_seconds == 0) result_.usage.prompt_seconds = stopwatch_.seconds();
    on_event_(event);
  }

  void read_delta(const Json& delta) {
    Message& message = result_.message;
    if (const std::string text = text_field(delta, "reasoning_content"); !text.empty()) {
      message.reasoning += text;
      emit(ReasoningDelta{text});
    }
    if (const std::string text = text_field(delta, "content"); !text.empty()) {
      message.content += text;
      emit(TextDelta{text});
    }
    for (const Json& call : field(delta, "tool_calls", Json::array())) {
      const Json function = field(call, "function", Json());
      const int next = static_cast<int>(message.calls.size());
      if (next == 0 || field(call, "index", 0) >= next) {
        message.calls.push_back({text_field(call, "id"), text_field(function, "name"), ""});
        emit(CallStart{next, message.calls.back().id, message.calls.back().name});
      }
      message.calls.back().arguments += text_field(function, "arguments");
    }
  }

  void read_ending(const std::string& reason) {
    has_ended_ = true;
    result_.ending = reason == "length"       ? Ending::kLength
                     : reason == "tool_calls" ? Ending::kToolCalls
                                              : Ending::kEndOfTurn;
    result_.usage.decode_seconds = stopwatch_.seconds() - result_.usage.prompt_seconds;
  }

  FunctionRef<void(const ReplyEvent&)> on_event_;
  Stopwatch stopwatch_;
  Finished result_{.message = {.role = Role::kAssistant}};
  bool has_ended_ = false;
};

class RemoteAnswerer final : public Answerer {
 public:
  RemoteAnswerer(std::function<ServerClient()> find_server, const std::string& model)
      : find_server_(std::move(find_server)) {
    const ServerClient client = find_server_();
    try {
      const Json entry = model.empty() ? client.get("/v1/models").at("data").at(0)
                                       : client.get("/v1/models/" + percent_encoded(model));
      model_ = text_field(entry, "id");
      context_ = field(entry, "max_model_len", 0);
      // Until then, the context is the model's own, and not what fits.
      if (text_field(field(entry, "sluice", Json()), "state") == "stored")
        context_ = load_on_server(client, model_).context;
    } catch (const Json::exception&) {
      fail("{} lists no model; is that a Sluice server, and has it any?", client.url());
    }
  }

  std::string model_name() const override { return model_; }
  int context() const override { return context_; }

  std::optional<Finished> answer(const ChatRequest& request, FunctionRef<void(const ReplyEvent&)> on_event) override {
    const ServerClient client = find_server_();
    ChunkReader reader(on_event);
    const auto on_data = [&reader](std::string_view data) {
      if (data != "[DONE]") reader.read(parse_json(data, "the server's answer"));
    };
    try {
      const auto is_cancelled = [] { return stop_was_requested(); };
      if (!client.post_stream("/v1/chat/completions", request_json(request, model_), on_data, is_cancelled)) {
        return std::nullopt;
      }
    } catch (const ServerError& error) {
      const std::string_view message = error.what();
      const size_t at = message.find("prompt is too long");
      if (at == std::string_view::npos) throw;
      throw Refusal(Refusal::Kind::kTooLong, std::string(message.substr(at)));
    } catch (const Json::exception&) {
      fail("the answer of {} is not a streamed chat completion", client.url());
    }
    return reader.finish();
  }

 private:
  std::function<ServerClient()> find_server_;
  std::string model_;
  int context_ = 0;
};

}  // namespace

std::unique_ptr<Answerer> connect_to_server(std::function<ServerClient()> find_server, const std::string& model) {
  return std::make_unique<RemoteAnswerer>(std::move(find_server), model);
}

}  // namespace sluice::cli
