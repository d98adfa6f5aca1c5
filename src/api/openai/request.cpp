#include "api/openai/request.h"

#include "api/custom_tools.h"
#include "api/image_parts.h"
#include "api/request_options.h"
#include "chat/attachments.h"

namespace sluice::api {
namespace {

// Also takes the older function_call, a custom call and the tool_use part that proxies leave in the content.
ToolCall read_call(const Field& call) {
  const Field inner = call.first_of({"function", "custom"});
  const Field function = inner.is_object() ? inner : call;
  const Field arguments = function.first_of({"arguments", "input"});
  const bool is_free_text = call["custom"] && arguments.is_string();
  return {.id = call["id"].loose_text(),
          .name = function["name"].loose_text(),
          .arguments = is_free_text ? custom_arguments(arguments.loose_text()) : arguments.loose_text()};
}

void add_line(std::string& text, const std::string& line) {
  if (!text.empty() && !line.empty()) text += '\n';
  text += line;
}

void read_assistant_turn(const Field& turn, Message& message) {
  std::string thoughts;
  for (const Field& part : turn.first_of({"content", "refusal"}).loose_items()) {
    const Field type = part["type"];
    if (type.is("thinking") || type.is("reasoning")) {
      add_line(thoughts, read_content(part.first_of({"thinking", "text"})));
    } else if (type.is("tool_use")) {
      message.calls.push_back(read_call(part));
    } else if (!type.is("redacted_thinking")) {
      add_line(message.content, read_content(part));
    }
  }
  for (const char* name : {"reasoning_content", "reasoning", "reasoning_text"}) {
    if (message.reasoning.empty()) message.reasoning = read_content(turn[name]);
  }
  if (message.reasoning.empty()) message.reasoning = std::move(thoughts);
  for (const Field& call : turn.first_of({"tool_calls", "function_call"}).loose_items()) {
    if (call.is_object()) message.calls.push_back(read_call(call));
  }
}

Message read_message(const Field& turn) {
  Message message{.role = read_role(turn["role"]), .call_id = turn["tool_call_id"].loose_text()};
  if (message.role == Role::kAssistant) {
    read_assistant_turn(turn, message);
    return message;
  }
  const Field content = turn.is_object() ? turn["content"] : turn;
  // A result that the client forgot to serialise is data, not a list of parts.
  const Json& first = content.is_array() && !content.json().empty() ? content.json().front() : content.json();
  const bool is_data =
      message.role == Role::kTool && !Field(first)["text"] && !Field(first)["type"] && !is_image_part(Field(first));
  append_content(message, is_data ? Message{.content = content.loose_text()} : read_parts(content));
  return message;
}

GenerationOptions read_generation_options(const Field& body) {
  return {.sampling = read_sampling(body, {"n"}),
          .max_tokens = read_token_limit(body.first_of({"max_completion_tokens", "max_tokens", "n_predict"})),
          .stop_strings = read_stop_strings(body["stop"]),
          .schema = read_response_format(body["response_format"])};
}

TextRequest::Prompt read_text_or_ids(const Field& prompt) {
  if (!prompt.is_array()) return prompt.required().string().value_or("");
  std::vector<int32_t> ids;
  for (const Field& id : prompt.items()) ids.push_back(id.required().integer(0).value_or(0));
  return ids;
}

}  // namespace

ChatRequest read_chat_request(const Field& body) {
  // Member by member: if an initialiser throws, GCC 12 destroys the omitted conversation twice.
  ChatRequest request;
  request.tool_choice = read_tool_choice(body);
  request.options = read_generation_options(body);
  Conversation& conversation = request.conversation;
  const Field messages = body["messages"].required().array();
  conversation.messages.reserve(messages.json().size());
  for (const Json& turn : messages.json()) {
    if (!turn.is_null()) conversation.messages.push_back(read_message(Field(turn)));
  }
  if (conversation.messages.empty()) messages.refuse("must hold at least one message");
  conversation.tools = read_tools(body["tools"]);
  conversation.continues_last_message =
      body["continue_final_message"].boolean().value_or(false) && conversation.messages.back().role == Role::kAssistant;
  if (!conversation.continues_last_message)
    conversation.add_generation_prompt = body["add_generation_prompt"].boolean().value_or(true);
  if (body["echo"].boolean() == true) body["echo"].refuse("is not supported in a chat");
  read_thinking(body, request);
  const std::optional<int> alternatives = body["top_logprobs"].integer(0, kMaxTopLogprobs);
  if (body["logprobs"].boolean().value_or(alternatives > 0)) request.options.top_logprobs = alternatives.value_or(0);
  return request;
}

CompletionRequests read_completion_requests(const Field& body) {
  CompletionRequests requests;
  TextRequest& shared = requests.shared;
  shared.options = read_generation_options(body);
  shared.options.top_logprobs = body["logprobs"].integer(0, kMaxTopLogprobs);
  const bool echoes = body["echo"].boolean().value_or(false);
  shared.scores_prompt = echoes && shared.options.top_logprobs;
  if (std::string suffix = body["suffix"].string().value_or(""); !suffix.empty()) {
    if (echoes) body["echo"].refuse("cannot go with a suffix");
    shared.infill.emplace().suffix = std::move(suffix);
  }

  const Field prompt = body["prompt"].required();
  if (!prompt.is_array() || prompt.json().empty() || prompt.json().front().is_number()) {
    requests.prompts.push_back(read_text_or_ids(prompt));
    return requests;
  }
  if (prompt.json().size() > kMaxBatchSize) prompt.refuse(fmt::format("may hold at most {} prompts", kMaxBatchSize));
  for (const Field& one : prompt.items()) requests.prompts.push_back(read_text_or_ids(one));
  return requests;
}

TextRequest read_completion_request(const Field& body) {
  CompletionRequests requests = read_completion_requests(body);
  if (requests.prompts.size() > 1) body["prompt"].refuse("must be one prompt; send one request for each");
  requests.shared.prompt = std::move(requests.prompts[0]);
  return std::move(requests.shared);
}

int read_choice_count(const Field& body, size_t prompts) {
  constexpr int kMaxChoices = 128;
  const int count = body["n"].integer(1, kMaxChoices).value_or(1);
  if (count * prompts > kMaxBatchSize)
    body["n"].refuse(fmt::format("times the number of prompts may be at most {}", kMaxBatchSize));
  return count;
}

}  // namespace sluice::api
