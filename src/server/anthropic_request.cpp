#include "server/anthropic_request.h"

#include <algorithm>

#include "server/request_options.h"

namespace sluice::server {
namespace {

// Claude Code opens its system prompt with this line, whose hash would make every prompt new from the start.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";
constexpr std::string_view kReminder = "<system-reminder>";

void append(std::string& text, std::string_view piece, std::string_view separator = "\n\n") {
  if (!text.empty() && !piece.empty()) text += separator;
  text += piece;
}

std::string read_blocks(const Field& content);

std::string read_document(const Field& block) {
  const Field source = block["source"];
  std::string text = block["title"].loose_text();
  append(text, block["context"].loose_text());
  append(text, source["type"].is("text")      ? source["data"].loose_text()
               : source["type"].is("content") ? read_blocks(source["content"])
                                              : unreadable_note("document"));
  return text;
}

std::string changed_tool_name(const Field& block) {
  const Field tool = block["tool"];
  return (tool["definition"] ? tool["definition"] : tool).first_of({"name", "server_name"}).loose_text();
}

std::string read_block(const Field& block) {
  const std::string type = block["type"].loose_text();
  if (type == "document") return read_document(block);
  if (type == "tool_reference") return fmt::format("The tool {} is available.", block["tool_name"].loose_text());
  if (type == "tool_addition") return fmt::format("The tool {} is available.", changed_tool_name(block));
  if (type == "tool_removal") return fmt::format("The tool {} is no longer available.", changed_tool_name(block));
  if (type.ends_with("thinking")) return "";
  // Search results, summaries, and what a provider's own tools returned.
  std::string text;
  for (const char* key : {"title", "url", "source", "content", "stdout", "stderr", "error_code"}) {
    const Field member = block[key];
    if (member.is_string() || std::string_view(key) == "content") append(text, read_blocks(member), "\n");
  }
  return text.empty() || block["text"] || type == "image" ? read_content(block) : text;
}

std::string read_blocks(const Field& content) {
  std::string text;
  for (const Field& block : content.loose_items()) append(text, read_block(block));
  return text;
}

std::string read_system(const Field& content) {
  std::string text;
  for (const Field& block : content.loose_items()) {
    std::string piece = read_block(block);
    if (piece.starts_with(kBillingLine)) piece.erase(0, piece.find_first_not_of('\n', piece.find('\n')));
    append(text, piece);
  }
  return text;
}

bool is_call(const Field& block) { return block["type"].loose_text().ends_with("tool_use"); }

bool is_result(const Field& block) { return block["type"].loose_text().ends_with("tool_result"); }

Message read_result(const Field& block) {
  std::string text = read_blocks(block["content"]);
  if (block["is_error"].json() == true && !text.starts_with("Error")) text.insert(0, "Error: ");
  return {.role = Role::kTool, .content = std::move(text), .call_id = block["tool_use_id"].loose_text()};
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
    } else if (const std::string text = read_block(block); !text.empty()) {
      turn().content += text;  // Calls and citations cut an answer's text into blocks at any point.
    }
  }
}

void add_user_turn(const Field& content, std::vector<Message>& messages) {
  std::string text;
  bool has_results = false;
  for (const Field& block : content.loose_items()) {
    if (is_result(block)) {
      messages.push_back(read_result(block));
      has_results = true;
      continue;
    }
    // As a user's message, a reminder would end the tool loop, and templates drop the thoughts of earlier loops.
    const std::string piece = read_block(block);
    append(has_results && piece.starts_with(kReminder) ? messages.back().content : text, piece);
  }
  if (!has_results || !text.empty()) messages.push_back({.role = Role::kUser, .content = std::move(text)});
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

}  // namespace sluice::server
