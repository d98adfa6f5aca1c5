#include "api/anthropic/request.h"

#include <algorithm>

#include "api/document_parts.h"
#include "api/image_parts.h"
#include "api/request_options.h"
#include "chat/attachments.h"

namespace sluice::api {
namespace {

// Claude Code opens its system prompt with this line, whose hash would make every prompt new from the start.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";
constexpr std::string_view kReminder = "<system-reminder>";

constexpr std::string_view kParagraph = "\n\n";

void append(std::string& text, std::string_view piece) {
  if (!text.empty() && !piece.empty()) text += kParagraph;
  text += piece;
}

Message read_blocks(const Field& content);

Message read_document(const Field& block) {
  const bool is_file = is_document_part(block);  // It then has the title as its name.
  Message document{.content = is_file ? "" : block["title"].loose_text()};
  append(document.content, block["context"].loose_text());
  append_content(document,
                 is_file ? Message{.images = {read_document_part(block)}} : read_blocks(block["source"]["content"]),
                 kParagraph);
  return document;
}

std::string changed_tool_name(const Field& block) {
  const Field tool = block["tool"];
  return (tool["definition"] ? tool["definition"] : tool).first_of({"name", "server_name"}).loose_text();
}

Message read_block(const Field& block) {
  if (is_image_part(block)) return read_parts(block);
  const std::string type = block["type"].loose_text();
  const auto tell = [](const std::string& tool, const char* state) {
    return Message{.content = fmt::format("The tool {} is {}.", tool, state)};
  };
  if (type == "document") return read_document(block);
  if (type == "tool_reference") return tell(block["tool_name"].loose_text(), "available");
  if (type == "tool_addition") return tell(changed_tool_name(block), "available");
  if (type == "tool_removal") return tell(changed_tool_name(block), "no longer available");
  if (type.ends_with("thinking")) return {};
  // Search results, summaries, and what a provider's own tools returned.
  Message members;
  for (const char* key : {"title", "url", "source", "content", "stdout", "stderr", "error_code"}) {
    const Field member = block[key];
    if (member.is_string() || std::string_view(key) == "content") append_content(members, read_blocks(member), "\n");
  }
  if (!has_content(members) || block["text"]) return read_parts(block);
  return members;
}

Message read_blocks(const Field& content) {
  Message message;
  for (const Field& block : content.loose_items()) append_content(message, read_block(block), kParagraph);
  return message;
}

std::string read_system(const Field& content) {
  std::string text;
  for (const Field& block : content.loose_items()) {
    std::string piece = text_with_notes(read_block(block));
    if (piece.starts_with(kBillingLine)) piece.erase(0, piece.find_first_not_of('\n', piece.find('\n')));
    append(text, piece);
  }
  return text;
}

bool is_call(const Field& block) { return block["type"].loose_text().ends_with("tool_use"); }

bool is_result(const Field& block) { return block["type"].loose_text().ends_with("tool_result"); }

Message read_result(const Field& block) {
  Message output = read_blocks(block["content"]);
  Message result{.role = Role::kTool, .call_id = block["tool_use_id"].loose_text()};
  if (block["is_error"].json() == true && !output.content.starts_with("Error")) result.content = "Error: ";
  append_content(result, std::move(output));
  return result;
}

void add_assistant_turn(const Field& content, std::vector<Message>& messages) {
  // Consecutive messages of one role are one turn in this API.
  const auto turn = [&messages]() -> Message& {
    if (messages.empty() || messages.back().role != Role::kAssistant) messages.push_back({.role = Role::kAssistant});
    return messages.back();
  };
  for (const Field& block : content.loose_items()) {
    if (is_result(block)) {
      messages.push_back(read_result(block));
    } else if (is_call(block)) {
      turn().calls.push_back({block["id"].loose_text(), block["name"].loose_text(), block["input"].loose_text()});
    } else if (block["type"].is("thinking")) {
      append(turn().reasoning, block["thinking"].loose_text());
    } else if (const std::string text = text_with_notes(read_block(block)); !text.empty()) {
      turn().content += text;  // Calls and citations cut an answer's text into blocks at any point.
    }
  }
}

void add_user_turn(const Field& content, std::vector<Message>& messages) {
  Message own;
  bool has_results = false;
  for (const Field& block : content.loose_items()) {
    if (is_result(block)) {
      messages.push_back(read_result(block));
      has_results = true;
      continue;
    }
    // As a user's message, a reminder would end the tool loop, and templates drop the thoughts of earlier loops.
    Message piece = read_block(block);
    Message& target = has_results && piece.content.starts_with(kReminder) ? messages.back() : own;
    append_content(target, std::move(piece), kParagraph);
  }
  if (!has_results || has_content(own)) messages.push_back(std::move(own));
}

void add_tool(const Field& tool, std::vector<Tool>& tools) {
  // The provider's own tools have a dated type in place of a schema.
  if (tool["type"] && !tool["type"].is("custom") && !tool.first_of({"input_schema", "function"})) return;
  tools.push_back(read_tool(tool));
}

void add_tools_defined_in(const Field& content, std::vector<Tool>& tools) {
  for (const Field& block : content.loose_items()) {
    const Field definition = block["tool"]["definition"];
    if (!block["type"].is("tool_addition") || !definition["name"].is_string() || definition["function"]) continue;
    std::erase_if(tools, [&](const Tool& tool) { return definition["name"].is(tool.name); });
    add_tool(definition, tools);
  }
}

void read_messages(const Field& body, Conversation& conversation) {
  std::vector<Message>& messages = conversation.messages;
  const auto add_system = [&messages](const Field& content) {
    std::string text = read_system(content);
    if (!text.empty()) messages.push_back({.role = Role::kSystem, .content = std::move(text)});
  };
  add_system(body["system"]);
  const std::vector<Field> sent = body["messages"].required().items();
  if (sent.empty()) body["messages"].refuse("must hold at least one message");
  for (const Field& message : sent) {
    const Field content = message.is_object() ? message["content"] : message;
    add_tools_defined_in(content, conversation.tools);
    switch (read_role(message["role"])) {
      case Role::kSystem: add_system(content); break;
      case Role::kAssistant: add_assistant_turn(content, messages); break;
      default: add_user_turn(content, messages);
    }
  }
  if (messages.empty()) messages.push_back({.role = Role::kUser});
  const Message& last = messages.back();
  conversation.continues_last_message = last.role == Role::kAssistant && last.calls.empty() && !last.content.empty();
}

bool keeps_all_thoughts(const Field& edit) {
  const Field keep = edit["keep"];
  return edit["type"].loose_text().starts_with("clear_thinking") && (keep.is("all") || keep["type"].is("all"));
}

void read_thinking_settings(const Field& body, ChatRequest& request) {
  Conversation& conversation = request.conversation;
  const Field thinking = body["thinking"].object();
  conversation.thinking = thinking && thinking["type"].required().string() != "disabled";
  // Here an effort is also sent for answers without thoughts, so it does not turn them on.
  if (conversation.thinking == true) {
    read_effort(body["output_config"]["effort"], request);
    request.thinking_budget = read_thinking_budget(thinking["budget_tokens"]);
  }
  read_thinking(body, request);
  if (std::ranges::any_of(body["context_management"]["edits"].loose_items(), keeps_all_thoughts)) {
    conversation.template_arguments.emplace("preserve_thinking", true);
  }
}

}  // namespace

ChatRequest read_anthropic_request(const Field& body) {
  ChatRequest request;
  for (const Field& tool : body["tools"].items()) add_tool(tool, request.conversation.tools);
  read_messages(body, request.conversation);
  read_thinking_settings(body, request);
  request.tool_choice = read_tool_choice(body);
  const Field format = body["output_config"].object()["format"];
  request.options = {.sampling = read_sampling(body),
                     .max_tokens = body["max_tokens"].integer(0),
                     .stop_strings = read_stop_strings(body["stop_sequences"]),
                     .schema = read_response_format(format ? format : body["output_format"])};
  return request;
}

}  // namespace sluice::api
