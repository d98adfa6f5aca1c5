// OpenAI's chat completions, completions and model list.

#include <algorithm>

#include "api/logprobs.h"
#include "api/openai/answer.h"
#include "api/openai/request.h"
#include "base/encoding/utf8.h"
#include "server/routes/routes.h"
#include "server/state/state.h"

namespace sluice::server {
namespace {

using openai::call_json, openai::custom_call_json, openai::finish_reason, openai::message_json, openai::usage_json;

// Writes a response, whole or as chunks. The two kinds of completion differ only in how a choice is spelled.
class Completion {
 public:
  Completion(const Call& call, std::string_view id_prefix)
      : call_(call),
        id_(new_id(id_prefix)),
        streams_(call.body["stream"].boolean().value_or(false)),
        wants_usage_(call.body["stream_options"].object()["include_usage"].boolean().value_or(false)),
        wants_progress_(call.body["return_progress"].boolean().value_or(false)) {}
  virtual ~Completion() = default;

  Finished follow(Reply& reply) {
    if (!streams_) return await_reply(call_, reply);
    call_.http.begin_events();
    write_choice(opening());
    return stream_reply(
        call_, reply, [this](const ReplyEvent& event) { write_event(event); }, [this] { keep_alive(); });
  }

  void finish(const Finished& finished) {
    Json last = streams_ ? chunk(no_delta(), unsent_logprobs_) : chunk(whole(finished.message), finished.logprobs);
    last["choices"][0]["finish_reason"] = finish_reason(finished.ending);
    if (!streams_ || !wants_usage_) last["usage"] = usage_json(finished.usage);
    if (!streams_) return call_.http.send_json(last);
    call_.http.write_event("", last);
    if (wants_usage_) {
      last["choices"] = Json::array();
      last["usage"] = usage_json(finished.usage);
      call_.http.write_event("", last);
    }
    call_.http.write("data: [DONE]\n\n");
  }

 protected:
  virtual const char* object_name(bool streams) const = 0;
  // These four give the members that a choice has beside index, logprobs and finish_reason.
  virtual Json opening() const = 0;
  virtual Json no_delta() const = 0;
  virtual Json delta(const ReplyEvent& event) = 0;  // Null for an event that does not show.
  virtual Json whole(const Message& message) const = 0;
  virtual Json logprobs_json(const std::vector<TokenLogprobs>& tokens) = 0;

 private:
  Json chunk(Json choice, const std::vector<TokenLogprobs>& logprobs = {}) {
    choice["index"] = 0;
    choice["finish_reason"] = nullptr;
    choice["logprobs"] = logprobs.empty() ? Json() : logprobs_json(logprobs);
    // The large member comes last, since an ordered object copies its members as it grows.
    Json result = {{"id", id_},           {"object", object_name(streams_)},
                   {"created", created_}, {"model", call_.service.model().name},
                   {"usage", nullptr},    {"choices", Json::array()}};
    result["choices"].push_back(std::move(choice));
    return result;
  }

  void write_choice(Json choice) {
    call_.http.write_event("", chunk(std::move(choice), unsent_logprobs_));
    unsent_logprobs_.clear();
  }

  void write_event(const ReplyEvent& event) {
    constexpr size_t kMaxUnsent = 16;  // Some clients fail on long lines.
    if (const auto* token = std::get_if<TokenLogprobs>(&event)) {
      if (unsent_logprobs_.size() == kMaxUnsent) write_choice(no_delta());
      unsent_logprobs_.push_back(*token);
    } else if (const auto* progress = std::get_if<PromptProgress>(&event)) {
      if (wants_progress_) write_progress(*progress);
    } else if (Json choice = delta(event); !choice.is_null()) {
      write_choice(std::move(choice));
    }
  }

  void write_progress(const PromptProgress& progress) {
    Json sign = sign_of_life();
    sign["prompt_progress"] = {{"total", progress.total},
                               {"cache", progress.cached},
                               {"processed", progress.processed},
                               {"time_ms", static_cast<int64_t>(progress.seconds * 1000)}};
    call_.http.write_event("", sign);
  }

  void keep_alive() { call_.http.write_event("", sign_of_life()); }

  // Some clients count an empty chunk only if it has usage. Zeros do no harm to those that add usage up.
  Json sign_of_life() {
    Json sign = chunk(no_delta());
    if (wants_usage_) sign["usage"] = usage_json({});
    return sign;
  }

  const Call& call_;
  const std::string id_;
  const int64_t created_ = unix_seconds();
  const bool streams_, wants_usage_, wants_progress_;
  std::vector<TokenLogprobs> unsent_logprobs_;
};

class ChatCompletion final : public Completion {
 public:
  explicit ChatCompletion(const Call& call)
      : Completion(call, "chatcmpl-"), custom_tools_(custom_tool_names(call.body["tools"])) {}

 private:
  static Json with_delta(const char* key, Json value) { return {{"delta", {{key, std::move(value)}}}}; }

  const char* object_name(bool streams) const override { return streams ? "chat.completion.chunk" : "chat.completion"; }
  Json opening() const override { return {{"delta", {{"role", "assistant"}, {"content", ""}}}}; }
  Json no_delta() const override { return {{"delta", Json::object()}}; }

  Json delta(const ReplyEvent& event) override {
    if (const auto* thought = std::get_if<ReasoningDelta>(&event))
      return with_delta("reasoning_content", thought->text);
    if (const auto* text = std::get_if<TextDelta>(&event)) return with_delta("content", text->text);
    Json piece;
    if (const auto* start = std::get_if<CallStart>(&event)) {
      custom_input_ = custom_tools_.contains(start->name) ? std::optional(CustomInputReader()) : std::nullopt;
      piece = (custom_input_ ? custom_call_json : call_json)(start->id, start->name, "");
      piece["index"] = start->index;
    } else if (const auto* more = std::get_if<CallDelta>(&event)) {
      piece["index"] = more->index;
      if (custom_input_) {
        piece["custom"]["input"] = custom_input_->push(more->arguments);
      } else {
        piece["function"]["arguments"] = more->arguments;
      }
    }
    return piece.is_null() ? piece : with_delta("tool_calls", Json::array({piece}));
  }

  Json whole(const Message& message) const override { return {{"message", message_json(message, custom_tools_)}}; }

  Json logprobs_json(const std::vector<TokenLogprobs>& tokens) override {
    Json result = {{"content", Json::array()}, {"refusal", nullptr}};
    for (const TokenLogprobs& token : tokens) result["content"].push_back(logprob_entry(token));
    return result;
  }

  const ToolNames custom_tools_;
  std::optional<CustomInputReader> custom_input_;  // While a custom tool's call streams.
};

class TextCompletion final : public Completion {
 public:
  TextCompletion(const Call& call, const TextRequest& request) : Completion(call, "cmpl-") {
    const Field echo = call.body["echo"];
    const auto* prompt = std::get_if<std::string>(&request.prompt);
    if (prompt) offset_ = count_characters(*prompt);
    if (!echo.boolean().value_or(false)) return;
    if (request.options.top_logprobs || !prompt) {
      echo.refuse("works only with a prompt of text and without logprobs; `sluice score` gives those of a prompt");
    }
    echo_ = *prompt;
  }

 private:
  const char* object_name(bool) const override { return "text_completion"; }
  Json opening() const override { return {{"text", echo_}}; }
  Json no_delta() const override { return {{"text", ""}}; }
  Json whole(const Message& message) const override { return {{"text", echo_ + message.content}}; }

  Json delta(const ReplyEvent& event) override {
    const auto* text = std::get_if<TextDelta>(&event);
    return text ? Json{{"text", text->text}} : Json();
  }

  Json logprobs_json(const std::vector<TokenLogprobs>& tokens) override {
    Json result = {{"tokens", {}}, {"token_logprobs", {}}, {"top_logprobs", {}}, {"text_offset", {}}};
    for (const TokenLogprobs& token : tokens) {
      Json top = Json::object();
      for (const Logprob& other : token.top) top.emplace(other.bytes, finite_logprob(other.logprob));
      result["tokens"].push_back(token.chosen.bytes);
      result["token_logprobs"].push_back(finite_logprob(token.chosen.logprob));
      result["top_logprobs"].push_back(std::move(top));
      result["text_offset"].push_back(offset_);
      offset_ += count_characters(token.chosen.bytes);
    }
    return result;
  }

  std::string echo_;
  size_t offset_ = 0;
};

// Nothing can be sent during this wait, since the response's headers depend on the turn before.
SessionStore::Turn begin_turn(const Call& call, const std::string& id) {
  const std::chrono::milliseconds patience(static_cast<int64_t>(1000 * call.server.options.keep_alive_seconds));
  if (SessionStore::Turn turn = call.server.sessions.begin_turn(id, patience)) return turn;
  throw HttpError(409, "session_busy", "another turn of this session is still being answered; send this one after it",
                  "session_id");
}

std::vector<Message> load_session(const Call& call, const std::string& id) {
  if (std::optional<std::vector<Message>> messages = call.server.sessions.load(id)) return std::move(*messages);
  throw HttpError(400, "session_expired",
                  fmt::format("this session's messages are no longer kept, as the server holds only {} sessions and "
                              "{} MiB; send the whole conversation, or start one under a new id",
                              kMaxSessions, kSessionStoreBytes / kMiB),
                  "session_id");
}

// Puts the session's earlier messages before the new ones. A request that holds an answer brings its own history,
// and new system messages replace the old.
void recall_session(const Call& call, const std::string& id, Conversation& conversation) {
  std::vector<Message>& messages = conversation.messages;
  const auto is_system = [](const Message& message) { return message.role == Role::kSystem; };
  const auto is_answer = [](const Message& message) { return message.role == Role::kAssistant; };
  std::vector<Message> earlier;
  if (std::none_of(messages.begin(), messages.end() - (conversation.continues_last_message ? 1 : 0), is_answer)) {
    earlier = load_session(call, id);
    call.memory.grow(memory_bytes(earlier));
    call.server.images.restore(earlier, {}, call.server.options.max_request_bytes, call.memory);
  }
  if (is_system(messages.front())) earlier.erase(earlier.begin(), std::ranges::find_if_not(earlier, is_system));
  call.http.add_header("X-Session-Messages", std::to_string(earlier.size()));
  messages.insert(std::ranges::find_if_not(messages, is_system), std::move_iterator(earlier.begin()),
                  std::move_iterator(earlier.end()));
}

void save_session(const Call& call, const std::string& id, Conversation conversation, Message answer) {
  if (conversation.continues_last_message) {
    answer.content.insert(0, conversation.messages.back().content);
    conversation.messages.pop_back();
  }
  conversation.messages.push_back(std::move(answer));
  ImageFiles files;
  for (Message& message : conversation.messages) {
    for (AttachedImage& image : message.images) take_file(image, files);
  }
  call.server.images.keep(files, call.service.model().can_see);
  call.server.sessions.save(id, std::move(conversation.messages));
}

void complete_chat(const Call& call) {
  ChatRequest request = read_chat_request(call.body);
  ChatCompletion completion(call);
  const std::string session = call.body["session_id"].loose_text();
  if (session.size() > kMaxSessionIdBytes) {
    call.body["session_id"].refuse(fmt::format("may have at most {} bytes", kMaxSessionIdBytes));
  }
  SessionStore::Turn turn = session.empty() ? nullptr : begin_turn(call, session);
  if (turn) recall_session(call, session, request.conversation);
  const Finished finished = completion.follow(*call.service.start(request));
  // Before the response ends, since the client's next turn may follow at once.
  if (turn && finished.ending != Ending::kLength) {
    save_session(call, session, std::move(request.conversation), finished.message);
  }
  turn.reset();
  completion.finish(finished);
}

void complete_text(const Call& call) {
  const TextRequest request = read_completion_request(call.body);
  TextCompletion completion(call, request);
  completion.finish(completion.follow(*call.service.start(request)));
}

// OpenAI's and Anthropic's clients ask at the same path, so this has the fields of both.
Json model_json(const Call& call, std::string_view id) {
  const int context = call.service.model().context;
  return {{"id", id},
          {"object", "model"},
          {"created", call.server.started_at},
          {"owned_by", "sluice"},
          {"max_model_len", context},
          {"context_length", context},
          {"type", "model"},
          {"display_name", id},
          {"created_at", timestamp(call.server.started_at)},
          {"lifecycle", "active"},
          {"max_input_tokens", context},
          {"max_tokens", context}};
}

void list_models(const Call& call) {
  const ModelDescription& model = call.service.model();
  // System One's clients read this entry and the header.
  const Json judge = {{"name", model.name},
                      {"description", fmt::format("{}, {}", model.architecture, model.quantization)},
                      {"release_date", ""}};
  call.http.add_header("x-typesafe-request-id", new_id("req_"));
  call.http.send_json({{"object", "list"},
                       {"data", Json::array({model_json(call, model.name)})},
                       {"has_more", false},
                       {"first_id", model.name},
                       {"last_id", model.name},
                       {"models", Json::array({judge})}});
}

void show_model(const Call& call) {
  const std::string& name = call.service.model().name;
  if (call.path_rest != name) {
    throw HttpError(404, "model_not_found",
                    fmt::format("there is no model '{:.200}'; this server runs '{}'", call.path_rest, name));
  }
  call.http.send_json(model_json(call, name));
}

}  // namespace

std::vector<Route> openai_routes() {
  return {{"POST", "/v1/chat/completions", complete_chat, write_openai_error},
          {"POST", "/v1/completions", complete_text, write_openai_error},
          {"GET", "/v1/models", list_models, write_openai_error},
          {"GET", "/v1/models/*", show_model, write_openai_error}};
}

}  // namespace sluice::server
