#include "api/responses/request.h"

#include <algorithm>
#include <array>

#include "api/custom_tools.h"
#include "api/document_parts.h"
#include "api/image_parts.h"
#include "api/request_options.h"
#include "api/responses/compaction.h"
#include "chat/attachments.h"

namespace sluice::api {
namespace {

constexpr std::string_view kCallSuffix = "_call";

std::string read_thoughts(const Field& item) {
  if (std::string text = read_content(item["content"]); !text.empty()) return text;
  const std::string sealed = item["encrypted_content"].loose_text();
  return sealed.starts_with(kThoughtsMark) ? sealed.substr(kThoughtsMark.size()) : read_content(item["summary"]);
}

Message read_output(const Field& output) {
  // A shell's results are objects without a type, which show as JSON.
  return read_parts(output["content"] ? output["content"] : output);
}

class ItemReader {
 public:
  ItemReader(const ResponsesTools& tools, std::vector<Message>& messages) : tools_(tools), messages_(messages) {}

  void add(const Field& item) {
    const std::string type = item["type"].loose_text();
    if (type == "reasoning") {
      const std::string thoughts = read_thoughts(item);
      if (!thoughts.empty()) turn().reasoning += turn().reasoning.empty() ? thoughts : "\n\n" + thoughts;
    } else if (type.ends_with(kCallSuffix)) {
      add_call(item, type);
    } else if (type.ends_with("_output")) {
      add_output(item,
                 type == "tool_search_output" ? Message{.content = list_tools(item)} : read_output(item["output"]));
    } else if (type == "compaction") {
      messages_.push_back({.content = read_compaction(item)});
    } else if (is_bare_part(item)) {
      messages_.push_back(read_parts(item));
    } else if (item["content"]) {
      add_message(item);
    }
  }

 private:
  // Neighbouring thoughts, messages and calls are one turn.
  Message& turn() {
    if (messages_.empty() || messages_.back().role != Role::kAssistant) messages_.push_back({.role = Role::kAssistant});
    return messages_.back();
  }

  void add_message(const Field& item) {
    const Role role = read_role(item["role"]);
    if (role != Role::kAssistant) return messages_.push_back(read_parts(item["content"], role));
    // Text that a call interrupted goes on where it stopped.
    Message& answer = turn();
    if (!answer.content.empty() && answer.calls.empty()) answer.content += "\n\n";
    answer.content += read_content(item["content"]);
  }

  void add_call(const Field& item, const std::string& type) {
    // A hosted tool's call has no output item, and says nothing unless it holds its own output.
    if (!item.first_of({"call_id", "name", "output"})) return;
    const std::string name =
        item["name"] ? tools_.function_name(item) : type.substr(0, type.size() - kCallSuffix.size());
    const std::string arguments = type == "custom_tool_call"
                                      ? custom_arguments(item["input"].loose_text())
                                      : item.first_of({"arguments", "action", "operation"}).loose_text();
    turn().calls.push_back({call_id(item), name, arguments});
    if (item["output"]) add_output(item, read_output(item["output"]));
  }

  void add_output(const Field& item, Message output) {
    messages_.push_back({.role = Role::kTool, .call_id = call_id(item)});
    append_content(messages_.back(), std::move(output));
  }

  static std::string call_id(const Field& item) { return item.first_of({"call_id", "id"}).loose_text(); }

  static std::string list_tools(const Field& item) {
    std::string text = "Tools found:";
    for (const Field& tool : item["tools"].loose_items()) text += " " + tool["name"].loose_text();
    return text;
  }

  const ResponsesTools& tools_;
  std::vector<Message>& messages_;
};

ResponsesTools read_all_tools(const Field& body, const std::vector<Field>& items) {
  ResponsesTools tools;
  for (const Field& tool : body["tools"].items()) {
    const Field type = tool.object()["type"];
    if ((type.is("function") && !tool["function"]) || type.is("custom")) tool["name"].required().string();
    tools.add(tool);
  }
  for (const Field& item : items) {
    if (!item["type"].is("additional_tools") && !item["type"].is("tool_search_output")) continue;
    for (const Field& tool : item["tools"].loose_items()) tools.add(tool);
  }
  return tools;
}

// The shared reader knows no namespaces, and refuses a hosted tool among the allowed ones.
ToolChoice read_choice(const Field& body, const ResponsesTools& tools) {
  Json choice = body["tool_choice"].json();
  const Field field = body["tool_choice"];
  if (field["type"].is("allowed_tools")) {
    choice["tools"] = Json::array();
    for (const Field& tool : field["tools"].items()) {
      if (tool["name"]) choice["tools"].push_back({{"name", tools.function_name(tool)}});
    }
  } else if (field["name"]) {
    choice["name"] = tools.function_name(field);
  }
  const Json plain = {{"tool_choice", choice}, {"parallel_tool_calls", body["parallel_tool_calls"].json()}};
  return read_tool_choice(Field(plain));
}

std::optional<int> read_top_logprobs(const Field& body) {
  const int top = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  const std::vector<std::string> included = body["include"].strings();
  const bool wanted = top > 0 || std::ranges::count(included, "message.output_text.logprobs") > 0;
  return wanted ? std::optional(top) : std::nullopt;
}

bool is_unfinished_answer(const Field& item) {
  return item["role"].is("assistant") && (item["status"].is("in_progress") || item["status"].is("incomplete"));
}

// Of a part that is no text, image or document, read_parts() shows only the type.
Json content_without_payloads(const Field& content, ImageFiles& images) {
  if (content.is_array()) {
    Json parts = Json::array();
    for (const Json& part : content.json()) parts.push_back(content_without_payloads(Field(part), images));
    return parts;
  }
  if (is_image_part(content) || is_document_part(content)) {
    AttachedImage attached = is_image_part(content) ? read_image_part(content) : read_document_part(content);
    take_file(attached, images);
    return attached.is_document ? document_reference(attached) : image_reference(attached);
  }
  if (!content.is_object() || content.first_of({"text", "refusal"})) return content.json();
  const std::string type = content["type"].loose_text();
  if (type.empty()) return content.json();
  Json part = {{"type", type}};
  if (content["content"]) part["content"] = content_without_payloads(content["content"], images);
  return part;
}

}  // namespace

bool is_bare_part(const Field& item) {
  return !item.is_object() || item["text"] || item["type"].loose_text().starts_with("input_") || is_image_part(item) ||
         is_document_part(item);
}

Json without_payloads(const Field& item, ImageFiles& images) {
  if (!item.is_object() || item["type"].is("input_image") || is_document_part(item))
    return content_without_payloads(item, images);
  constexpr std::array kPayloads = {"image_url", "file_data", "input_audio", "result"};
  Json::object_t copy;
  copy.reserve(item.json().size());
  for (const auto& [key, value] : item.json().get_ref<const Json::object_t&>()) {
    const Field member(value);
    if (key == "output" && member["content"]) {
      copy.emplace_back(key, Json{{"content", content_without_payloads(member["content"], images)}});
    } else if (key == "output" || key == "content") {
      copy.emplace_back(key, content_without_payloads(member, images));
    } else if (std::ranges::find(kPayloads, key) == kPayloads.end()) {
      copy.emplace_back(key, value);
    }
  }
  return copy;
}

ResponsesRequest read_responses_request(const Field& body, const Field& items) {
  const std::vector<Field> list = items.loose_items();
  ResponsesRequest request;
  request.tools = read_all_tools(body, list);
  ChatRequest& chat = request.chat;
  Conversation& conversation = chat.conversation;
  conversation.tools = request.tools.functions();

  std::vector<Message>& messages = conversation.messages;
  if (std::string instructions = read_content(body["instructions"]); !instructions.empty()) {
    messages.push_back({.role = Role::kSystem, .content = std::move(instructions)});
  }
  ItemReader reader(request.tools, messages);
  for (const Field& item : list) reader.add(item);
  if (messages.empty()) messages.push_back({.role = Role::kUser});
  conversation.continues_last_message = !list.empty() && is_unfinished_answer(list.back()) &&
                                        messages.back().role == Role::kAssistant && messages.back().calls.empty();

  read_thinking(body, chat);
  if (const Field context = body["reasoning"].object()["context"]; context && !context.is("auto")) {
    conversation.template_arguments.emplace("preserve_thinking", context.is("all_turns"));
  }
  chat.tool_choice = read_choice(body, request.tools);
  chat.options = {.sampling = read_sampling(body),
                  .max_tokens = body["max_output_tokens"].integer(0),
                  .stop_strings = read_stop_strings(body["stop"]),
                  .top_logprobs = read_top_logprobs(body),
                  .schema = read_response_format(body["text"].object()["format"])};
  request.only_prewarms = body["prompt_cache_options"]["prewarm"].boolean().value_or(false);
  if (request.only_prewarms) chat.options.max_tokens = 0;
  return request;
}

}  // namespace sluice::api
