#include "api/ollama/request.h"

#include <algorithm>
#include <deque>
#include <map>

#include "api/image_parts.h"
#include "api/request_options.h"

namespace sluice::api {
namespace {

// Far above any token. The hundreds are the version of the context's format, and the role is added.
constexpr int32_t kRoleMark = 1'000'000'100;

constexpr int kDefaultPenaltyWindow = 64;

std::optional<Json> read_format(const Field& format) {
  if (!format || format.is("")) return std::nullopt;
  if (format.is("json")) return Json{{"type", "object"}};
  if (!format.is_object()) format.refuse(R"(must be "json" or a JSON Schema)");
  return std::make_optional(format.json());
}

GenerationOptions read_ollama_options(const Field& body) {
  const Field options = body["options"].object();
  GenerationOptions result{.sampling = read_sampling(options),
                           .max_tokens = read_token_limit(options["num_predict"]),
                           .stop_strings = read_stop_strings(options["stop"]),
                           .schema = read_format(body["format"])};
  if (!result.sampling.penalty_window) result.sampling.penalty_window = kDefaultPenaltyWindow;
  if (result.max_tokens == 0) result.max_tokens.reset();  // Ollama takes only a positive number as a limit.
  const int alternatives = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].boolean().value_or(false)) result.top_logprobs = alternatives;
  return result;
}

ChatRequest read_settings(const Field& body) {
  ChatRequest request;
  request.options = read_ollama_options(body);
  read_effort(body["think"], request);
  request.thinking_budget = read_thinking_budget(body["options"]["thinking_budget"]);
  return request;
}

// They come before the text, as in Ollama.
Message with_images(Message message, const Field& images) {
  if (!images || images.is("")) return message;
  std::vector<AttachedImage> all;
  if (images.is_array()) {
    all.reserve(images.json().size() + message.images.size());
    for (const Json& image : images.json()) {
      if (!image.is_null()) all.push_back(read_image_data(Field(image)));
    }
  } else {
    all.push_back(read_image_data(images));
  }
  std::ranges::move(message.images, std::back_inserter(all));
  message.images = std::move(all);
  return message;
}

Message read_ollama_message(const Field& item) {
  if (!item.is_object()) return read_parts(item);
  Message message = with_images(read_parts(item["content"], read_role(item["role"])), item["images"]);
  if (message.role == Role::kTool) message.call_id = item["tool_call_id"].loose_text();
  if (message.role != Role::kAssistant) return message;
  message.reasoning = item.first_of({"thinking", "reasoning_content"}).loose_text();
  for (const Field& call : item["tool_calls"].loose_items()) {
    const Field function = call["function"].is_object() ? call["function"] : call;
    if (!function.is_object()) continue;
    const Field arguments = function["arguments"];
    message.calls.push_back(
        {call["id"].loose_text(), function["name"].loose_text(), arguments ? arguments.loose_text() : "{}"});
  }
  return message;
}

// Most clients tie a result to its call by the tool's name alone.
std::vector<Message> read_ollama_messages(const Field& items) {
  std::vector<Message> messages;
  std::map<std::string, std::deque<std::string>> unanswered;
  size_t calls = 0;
  for (const Field& item : items.items()) {
    if (!item) continue;
    Message& message = messages.emplace_back(read_ollama_message(item));
    if (message.role == Role::kAssistant) unanswered.clear();
    for (ToolCall& call : message.calls) {
      if (call.id.empty()) call.id = fmt::format("replayed_{}", calls++);
      unanswered[call.name].push_back(call.id);
    }
    if (message.role != Role::kTool || !message.call_id.empty()) continue;
    std::deque<std::string>& ids = unanswered[item.first_of({"tool_name", "name"}).loose_text()];
    if (ids.empty()) continue;
    message.call_id = std::move(ids.front());
    ids.pop_front();
  }
  return messages;
}

// Tokens before any mark, as in a context that Ollama made, are read as the user's text.
std::vector<Message> read_context(const Field& context, const Service& service) {
  check_prompt_fits(context.array().json().size(), service.model().context);
  std::vector<Message> messages;
  for (const Field& item : context.items()) {
    const int token = item.integer(0).value_or(-1);
    if (token >= kRoleMark && token <= kRoleMark + static_cast<int>(Role::kAssistant)) {
      messages.push_back({.role = static_cast<Role>(token - kRoleMark)});
      continue;
    }
    if (messages.empty()) messages.emplace_back();
    messages.back().content += service.tokenizer().piece(token);
  }
  for (Message& message : messages) message.content = Json::parse(json_text(message.content));  // Mends the UTF-8.
  return messages;
}

bool is_given(const Field& field) { return !field.is("") && !field.json().empty(); }

void refuse_unsupported(const Field& body) {
  if (is_given(body["template"])) body["template"].refuse("is not supported: fill it in and send a raw prompt");
}

}  // namespace

ChatRequest read_ollama_chat(const Field& body) {
  ChatRequest request = read_settings(body);
  Conversation& conversation = request.conversation;
  conversation.messages = read_ollama_messages(body["messages"]);
  conversation.tools = read_tools(body["tools"]);
  if (!conversation.messages.empty()) {
    const Message& last = conversation.messages.back();
    conversation.continues_last_message = last.role == Role::kAssistant && last.calls.empty() && !last.content.empty();
  }
  return request;
}

ChatRequest read_ollama_generate(const Field& body, const Service& service) {
  refuse_unsupported(body);
  ChatRequest request = read_settings(body);
  std::vector<Message>& messages = request.conversation.messages;
  messages = read_context(body["context"], service);
  if (std::string system = body["system"].string().value_or(""); !system.empty()) {
    std::erase_if(messages, [](const Message& message) { return message.role == Role::kSystem; });
    messages.insert(messages.begin(), {.role = Role::kSystem, .content = std::move(system)});
  }
  messages.push_back(with_images({.content = body["prompt"].string().value_or("")}, body["images"]));
  return request;
}

TextRequest read_ollama_raw(const Field& body) {
  refuse_unsupported(body);
  for (const char* name : {"system", "context", "images"}) {
    if (is_given(body[name])) body[name].refuse("cannot go with a raw prompt or a suffix");
  }
  TextRequest request{.prompt = body["prompt"].string().value_or(""), .options = read_ollama_options(body)};
  if (is_given(body["suffix"])) request.infill.emplace().suffix = body["suffix"].string().value_or("");
  return request;
}

std::vector<int32_t> ollama_context(const std::vector<Message>& messages, const Tokenizer& tokenizer) {
  std::vector<int32_t> context;
  for (const Message& message : messages) {
    context.push_back(kRoleMark + static_cast<int32_t>(message.role));
    const std::vector<int32_t> tokens = tokenizer.encode_plain(message.content);
    context.insert(context.end(), tokens.begin(), tokens.end());
  }
  return context;
}

}  // namespace sluice::api
