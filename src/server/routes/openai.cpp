// OpenAI's chat completions and completions.

#include <algorithm>
#include <cmath>

#include "api/logprobs.h"
#include "api/openai/answer.h"
#include "api/openai/request.h"
#include "base/encoding/utf8.h"
#include "server/routes/routes.h"
#include "server/state/state.h"
#include "service/conversation_documents.h"
#include "service/reply_group.h"

namespace sluice::server {
namespace {

using openai::call_json, openai::custom_call_json, openai::finish_reason, openai::message_json, openai::usage_json;

// Writes a response, whole or as chunks. The two kinds of completion differ only in how a choice is spelled.
class Completion {
 public:
  // Starts the answer of that index. The answers to one prompt follow each other.
  using Start = std::function<std::unique_ptr<Reply>(size_t index)>;

  Completion(const Call& call, std::string_view id_prefix, size_t prompts)
      : call_(call),
        choices_(read_choice_count(call.body, prompts)),
        id_(new_id(id_prefix)),
        streams_(call.body["stream"].boolean().value_or(false)),
        wants_usage_(call.body["stream_options"].object()["include_usage"].boolean().value_or(false)),
        wants_progress_(call.body["return_progress"].boolean().value_or(false)),
        answers_(prompts * choices_),
        unsent_logprobs_(answers_.size()) {}
  virtual ~Completion() = default;

  // For each prompt.
  size_t choices() const { return choices_; }
  // What an answer's GenerationOptions need.
  std::optional<int> choice_of(size_t index) const {
    return choices_ > 1 ? std::optional(static_cast<int>(index % choices_)) : std::nullopt;
  }

  // Sends all but the end of the response, and returns the first answer.
  const Finished& follow(Start start) {
    ReplyGroup replies(
        {.count = answers_.size(),
         .choices = choices_,
         .at_once = call_.service.model().parallel,
         .start = std::move(start),
         .on_finished = [this](size_t index, Finished answer, Finished&) { keep(index, std::move(answer)); }});
    if (streams_) {
      call_.http.begin_events();
      for (size_t index = 0; index < answers_.size(); ++index) write_choice(index, opening(index));
      const auto on_event = [&](const ReplyEvent& event) { write_event(replies.source(), event); };
      usage_ = stream_reply(call_, replies, on_event, [this] { keep_alive(); }).usage;
    } else {
      usage_ = await_reply(call_, replies).usage;
    }
    return answers_[0];
  }

  void finish() {
    Json last = streams_ ? last_chunk(last_finished_) : envelope();
    if (!streams_ || !wants_usage_) last["usage"] = usage_json(usage_);
    if (!streams_) {
      for (size_t index = 0; index < answers_.size(); ++index) {
        const Finished& answer = answers_[index];
        last["choices"].push_back(choice(index, whole(index, answer.message), answer.logprobs, &answer));
      }
      return call_.http.send_json(last);
    }
    call_.http.write_event("", last);
    if (wants_usage_) {
      last["choices"] = Json::array();
      last["usage"] = usage_json(usage_);
      call_.http.write_event("", last);
    }
    call_.http.write("data: [DONE]\n\n");
  }

 protected:
  virtual const char* object_name(bool streams) const = 0;
  // These four give the members that a choice has beside index, logprobs and finish_reason.
  virtual Json opening(size_t index) const = 0;
  virtual Json no_delta() const = 0;
  virtual Json delta(size_t index, const ReplyEvent& event) = 0;  // Null for an event that does not show.
  virtual Json whole(size_t index, const Message& message) const = 0;
  virtual Json logprobs_json(size_t index, const std::vector<TokenLogprobs>& tokens) = 0;

 private:
  // The large member comes last, since an ordered object copies its members as it grows.
  Json envelope() const {
    return {{"id", id_},           {"object", object_name(streams_)},
            {"created", created_}, {"model", call_.service.model().name},
            {"usage", nullptr},    {"choices", Json::array()}};
  }

  Json choice(size_t index, Json members, const std::vector<TokenLogprobs>& logprobs, const Finished* finished) {
    members["index"] = index;
    members["finish_reason"] = finished ? Json(finish_reason(finished->ending)) : Json();
    members["logprobs"] = logprobs.empty() ? Json() : logprobs_json(index, logprobs);
    return members;
  }

  Json chunk(size_t index, Json members, const std::vector<TokenLogprobs>& logprobs = {},
             const Finished* finished = nullptr) {
    Json result = envelope();
    result["choices"].push_back(choice(index, std::move(members), logprobs, finished));
    return result;
  }

  Json last_chunk(size_t index) {
    return chunk(index, no_delta(), std::exchange(unsent_logprobs_[index], {}), &answers_[index]);
  }

  // The end of the answer that finishes last is left to finish().
  void keep(size_t index, Finished answer) {
    if (answers_.size() > 1) call_.memory.grow(kCostPerBodyByte * memory_bytes(std::vector{answer.message}));
    answers_[last_finished_ = index] = std::move(answer);
    if (streams_ && ++finished_count_ < answers_.size()) call_.http.write_event("", last_chunk(index));
  }

  void write_choice(size_t index, Json members) {
    call_.http.write_event("", chunk(index, std::move(members), std::exchange(unsent_logprobs_[index], {})));
  }

  void write_event(size_t index, const ReplyEvent& event) {
    constexpr size_t kMaxUnsent = 16;  // Some clients fail on long lines.
    if (const auto* token = std::get_if<TokenLogprobs>(&event)) {
      if (unsent_logprobs_[index].size() == kMaxUnsent) write_choice(index, no_delta());
      unsent_logprobs_[index].push_back(*token);
    } else if (const auto* progress = std::get_if<PromptProgress>(&event)) {
      if (wants_progress_) write_progress(index, *progress);
    } else if (Json members = delta(index, event); !members.is_null()) {
      write_choice(index, std::move(members));
    }
  }

  void write_progress(size_t index, const PromptProgress& progress) {
    Json sign = sign_of_life(index);
    sign["prompt_progress"] = {{"total", progress.total},
                               {"cache", progress.cached},
                               {"processed", progress.processed},
                               {"time_ms", static_cast<int64_t>(progress.seconds * 1000)}};
    call_.http.write_event("", sign);
  }

  // It speaks for an answer that has not ended.
  void keep_alive() {
    const auto open = std::ranges::find(answers_, 0, [](const Finished& answer) { return answer.usage.prompt_tokens; });
    call_.http.write_event("", sign_of_life(open == answers_.end() ? last_finished_ : open - answers_.begin()));
  }

  // Some clients count an empty chunk only if it has usage. Zeros do no harm to those that add usage up.
  Json sign_of_life(size_t index) {
    Json sign = chunk(index, no_delta());
    if (wants_usage_) sign["usage"] = usage_json({});
    return sign;
  }

  const Call& call_;
  const size_t choices_;
  const std::string id_;
  const int64_t created_ = unix_seconds();
  const bool streams_, wants_usage_, wants_progress_;
  std::vector<Finished> answers_;
  std::vector<std::vector<TokenLogprobs>> unsent_logprobs_;
  size_t finished_count_ = 0, last_finished_ = 0;
  Usage usage_;
};

class ChatCompletion final : public Completion {
 public:
  explicit ChatCompletion(const Call& call)
      : Completion(call, "chatcmpl-", 1),
        custom_tools_(custom_tool_names(call.body["tools"])),
        custom_inputs_(choices()) {}

 private:
  static Json with_delta(const char* key, Json value) { return {{"delta", {{key, std::move(value)}}}}; }

  const char* object_name(bool streams) const override { return streams ? "chat.completion.chunk" : "chat.completion"; }
  Json opening(size_t) const override { return {{"delta", {{"role", "assistant"}, {"content", ""}}}}; }
  Json no_delta() const override { return {{"delta", Json::object()}}; }

  Json delta(size_t index, const ReplyEvent& event) override {
    std::optional<CustomInputReader>& custom_input = custom_inputs_[index];
    if (const auto* thought = std::get_if<ReasoningDelta>(&event))
      return with_delta("reasoning_content", thought->text);
    if (const auto* text = std::get_if<TextDelta>(&event)) return with_delta("content", text->text);
    Json piece;
    if (const auto* start = std::get_if<CallStart>(&event)) {
      custom_input = custom_tools_.contains(start->name) ? std::optional(CustomInputReader()) : std::nullopt;
      piece = (custom_input ? custom_call_json : call_json)(start->id, start->name, "");
      piece["index"] = start->index;
    } else if (const auto* more = std::get_if<CallDelta>(&event)) {
      piece["index"] = more->index;
      if (custom_input) {
        piece["custom"]["input"] = custom_input->push(more->arguments);
      } else {
        piece["function"]["arguments"] = more->arguments;
      }
    }
    return piece.is_null() ? piece : with_delta("tool_calls", Json::array({piece}));
  }

  Json whole(size_t, const Message& message) const override {
    return {{"message", message_json(message, custom_tools_)}};
  }

  Json logprobs_json(size_t, const std::vector<TokenLogprobs>& tokens) override {
    Json result = {{"content", Json::array()}, {"refusal", nullptr}};
    for (const TokenLogprobs& token : tokens) result["content"].push_back(logprob_entry(token));
    return result;
  }

  const ToolNames custom_tools_;
  std::vector<std::optional<CustomInputReader>> custom_inputs_;  // Of each answer, while a custom tool's call streams.
};

class TextCompletion final : public Completion {
 public:
  TextCompletion(const Call& call, const CompletionRequests& requests)
      : Completion(call, "cmpl-", requests.prompts.size()) {
    const bool echoes = call.body["echo"].boolean().value_or(false);
    const Tokenizer& tokenizer = call.service.tokenizer();
    for (const TextRequest::Prompt& prompt : requests.prompts) {
      const auto* given = std::get_if<std::string>(&prompt);
      std::string text = given ? *given : "";
      if (!given && echoes) text = spelled(call, std::get<std::vector<int32_t>>(prompt));
      const TextPlace start = requests.shared.scores_prompt ? TextPlace{0, given ? tokenizer.prefix().size() : 0}
                                                            : TextPlace{count_characters(text), 0};
      places_.insert(places_.end(), choices(), start);
      if (echoes) call.memory.grow(kCostPerBodyByte * choices() * text.size());
      echoes_.push_back(echoes ? std::move(text) : "");
    }
  }

 private:
  // How far an answer's logprobs have come.
  struct TextPlace {
    size_t characters;
    size_t unwritten_tokens;  // The next ones, which the tokenizer has put before the text.
  };

  static std::string spelled(const Call& call, const std::vector<int32_t>& ids) {
    check_prompt_fits(ids.size(), call.service.model().context);
    std::string text;
    for (const int32_t id : ids) text += call.service.tokenizer().piece(id);
    return text;
  }

  const char* object_name(bool) const override { return "text_completion"; }
  Json opening(size_t index) const override { return whole(index, {}); }
  Json no_delta() const override { return {{"text", ""}}; }
  Json whole(size_t index, const Message& message) const override {
    return {{"text", echoes_[index / choices()] + message.content}};
  }

  Json delta(size_t, const ReplyEvent& event) override {
    const auto* text = std::get_if<TextDelta>(&event);
    return text ? Json{{"text", text->text}} : Json();
  }

  Json logprobs_json(size_t index, const std::vector<TokenLogprobs>& tokens) override {
    TextPlace& place = places_[index];
    Json result = {{"tokens", {}}, {"token_logprobs", {}}, {"top_logprobs", {}}, {"text_offset", {}}};
    for (const TokenLogprobs& token : tokens) {
      const bool is_predicted = !std::isnan(token.chosen.logprob);
      Json top = is_predicted ? Json::object() : Json();
      for (const Logprob& other : token.top) top.emplace(other.bytes, finite_logprob(other.logprob));
      result["tokens"].push_back(token.chosen.bytes);
      result["token_logprobs"].push_back(is_predicted ? Json(finite_logprob(token.chosen.logprob)) : Json());
      result["top_logprobs"].push_back(std::move(top));
      result["text_offset"].push_back(place.characters);
      if (place.unwritten_tokens > 0) {
        --place.unwritten_tokens;
      } else {
        place.characters += count_characters(token.chosen.bytes);
      }
    }
    return result;
  }

  std::vector<std::string> echoes_;  // By prompt.
  std::vector<TextPlace> places_;    // By answer.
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
  if (!session.empty() && completion.choices() > 1)
    call.body["n"].refuse("must be 1 in a session, which keeps one answer");
  // Or each choice would read them again.
  if (completion.choices() > 1 && has_documents(request.conversation)) {
    request.conversation = with_documents(std::move(request.conversation), call.service,
                                          [&call](size_t bytes) { call.memory.grow(bytes); });
  }
  SessionStore::Turn turn = session.empty() ? nullptr : begin_turn(call, session);
  if (turn) recall_session(call, session, request.conversation);
  const Finished& finished = completion.follow([&](size_t index) {
    request.options.choice = completion.choice_of(index);
    return call.service.start(request);
  });
  // Before the response ends, since the client's next turn may follow at once.
  if (turn && finished.ending != Ending::kLength) {
    save_session(call, session, std::move(request.conversation), finished.message);
  }
  turn.reset();
  completion.finish();
}

void complete_text(const Call& call) {
  CompletionRequests requests = read_completion_requests(call.body);
  TextCompletion completion(call, requests);
  TextRequest& request = requests.shared;
  // The later prompts start only as the earlier ones end, which is too late to refuse them.
  for (const TextRequest::Prompt& prompt : std::span(requests.prompts).subspan(1)) {
    request.prompt = prompt;
    call.service.check(request);
  }
  completion.follow([&](size_t index) {
    request.prompt = requests.prompts[index / completion.choices()];
    request.options.choice = completion.choice_of(index);
    return call.service.start(request);
  });
  completion.finish();
}

}  // namespace

std::vector<Route> openai_routes() {
  return {{"POST", "/v1/chat/completions", complete_chat, write_openai_error},
          {"POST", "/v1/completions", complete_text, write_openai_error}};
}

}  // namespace sluice::server
