#include <gtest/gtest.h>

#include <array>

#include "api/anthropic/request.h"
#include "api/custom_tools.h"
#include "api/request_options.h"
#include "api/responses/request.h"

namespace sluice::api {
namespace {

using Lines = std::vector<std::string>;

// Such as "assistant (thoughts): text <id name arguments>".
Lines describe(const Conversation& conversation) {
  constexpr std::array kRoles = {"system", "user", "assistant", "tool"};
  Lines lines;
  for (const Message& message : conversation.messages) {
    std::string line = kRoles.at(static_cast<size_t>(message.role));
    if (const std::string aside = message.reasoning + message.call_id; !aside.empty()) line += " (" + aside + ")";
    line += ": " + text_with_notes(message);
    for (const ToolCall& call : message.calls) line += " <" + call.id + " " + call.name + " " + call.arguments + ">";
    lines.push_back(line);
  }
  return lines;
}

Lines tool_names(const Conversation& conversation) {
  Lines names;
  for (const Tool& tool : conversation.tools) names.push_back(tool.name);
  return names;
}

Conversation anthropic(std::string_view text) {
  const Json body = Json::parse(text);
  return read_anthropic_request(Field(body)).conversation;
}

Conversation responses(std::string_view text) {
  const Json body = Json::parse(text);
  return read_responses_request(Field(body), Field(body)["input"]).chat.conversation;
}

TEST(AnthropicRequest, DropsOnlyTheBillingLineAndLeavesLaterSystemTextInPlace) {
  const Conversation conversation = anthropic(R"({
    "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1;\nBe kind."}, {"text": "Be brief."}],
    "messages": [{"role": "user", "content": "x-anthropic-billing-header: mine"},
                 {"role": "system", "content": [{"type": "text", "text": "It is Monday."}]}]})");
  EXPECT_EQ(describe(conversation), (Lines{"system: Be kind.\n\nBe brief.", "user: x-anthropic-billing-header: mine",
                                           "system: It is Monday."}));
}

TEST(AnthropicRequest, PutsResultsBeforeTheUsersWordsAndRemindersInsideThem) {
  const Conversation conversation = anthropic(R"({"messages": [
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Two"}]},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "ls", "input": {"z": 1, "b": true}},
                                      {"type": "text", "text": " calls."}]},
    {"role": "user", "content": [
      {"type": "text", "text": "Stop."},
      {"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": [{"type": "text", "text": "denied"}]},
      {"type": "text", "text": "<system-reminder>Hurry.</system-reminder>"}]}]})");
  EXPECT_EQ(describe(conversation),
            (Lines{R"(assistant (Hm.): Two calls. <a ls {"z":1,"b":true}>)",
                   "tool (a): Error: denied\n\n<system-reminder>Hurry.</system-reminder>", "user: Stop."}));
  EXPECT_FALSE(conversation.continues_last_message);
}

TEST(AnthropicRequest, ReadsTheTextOfAttachmentsAndHostedTools) {
  const Conversation conversation = anthropic(R"({"messages": [
    {"role": "user", "content": [
      {"type": "document", "title": "Notes", "source": {"type": "content", "content": "Milk"}},
      {"type": "image", "source": {"type": "base64", "data": "AAAA"}}]},
    {"role": "assistant", "content": [
      {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
      {"type": "web_search_tool_result", "tool_use_id": "s",
       "content": [{"type": "web_search_result", "title": "Cows", "url": "cows.example", "encrypted_content": "AA"}]},
      {"type": "text", "text": "From cows"}]}]})");
  EXPECT_EQ(describe(conversation),
            (Lines{"user: Notes\n\nMilk\n[An image was left out here, because only text can be read.]",
                   "assistant:  <s web_search {}>", "tool (s): Cows\ncows.example", "assistant: From cows"}));
  EXPECT_TRUE(conversation.continues_last_message);
}

TEST(AnthropicRequest, OffersToolsThatAreDefinedOnTheWayButNoHostedOnes) {
  const Conversation conversation = anthropic(R"({
    "tools": [{"type": "web_search_20250305", "name": "web_search"}, {"name": "ls", "input_schema": {}}],
    "messages": [{"role": "system", "content": [{"type": "tool_addition",
      "tool": {"type": "tool_definition", "definition": {"name": "cat", "input_schema": {}}}}]}]})");
  EXPECT_EQ(tool_names(conversation), (Lines{"ls", "cat"}));
  EXPECT_EQ(describe(conversation), Lines{"system: The tool cat is available."});
}

TEST(ResponsesRequest, JoinsNeighbouringItemsIntoOneTurn) {
  const Conversation conversation = responses(R"({"instructions": "Be brief.", "input": [
    {"role": "user", "content": [{"type": "input_text", "text": "Go"}]},
    {"type": "reasoning", "summary": [], "content": null, "encrypted_content": "sluice-1:Hm."},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "On it."}]},
    {"type": "web_search_call", "id": "w", "action": {"query": "cows"}},
    {"type": "function_call", "call_id": "a", "namespace": "files", "name": "ls", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "x\n"},
    {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_text", "text": "one"}]},
    {"type": "custom_tool_call_output", "call_id": "b", "output": "two"},
    {"role": "developer", "content": "Hurry."},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Gist."}], "encrypted_content": "gAAA"},
    {"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}}]})");
  EXPECT_EQ(describe(conversation),
            (Lines{"system: Be brief.", "user: Go",
                   R"(assistant (Hm.): On it. <a files__ls {}> <b patch {"input":"x\n"}>)", "tool (a): one",
                   "tool (b): two", "system: Hurry.", R"(assistant (Gist.):  <c local_shell {"command":["ls"]}>)"}));
}

TEST(ResponsesRequest, KeepsToolsApartWhoseFlatNamesAreTheSame) {
  const Conversation conversation = responses(R"({
    "tools": [{"type": "function", "name": "a__b"}, {"type": "mcp", "name": "hosted"}],
    "input": [{"type": "additional_tools", "tools": [{"type": "namespace", "name": "a", "tools": [{"name": "b"}]}]},
              {"type": "function_call", "call_id": "c", "namespace": "a", "name": "b", "arguments": "{}"}]})");
  EXPECT_EQ(tool_names(conversation), (Lines{"a__b", "a__b_1"}));
  EXPECT_EQ(describe(conversation), Lines{"assistant:  <c a__b_1 {}>"});
}

TEST(CustomInputReader, GivesTheSameTextWhereverItIsCut) {
  const std::string arguments = R"({ "in:\"put" : "a\\\"\n\u00e9\ud83d\ude00\\", "more": "no"})";
  for (size_t cut = 0; cut <= arguments.size(); ++cut) {
    CustomInputReader reader;
    std::string text = reader.push(arguments.substr(0, cut));
    text += reader.push(arguments.substr(cut));
    EXPECT_EQ(text, "a\\\"\né😀\\") << cut;
  }
}

}  // namespace
}  // namespace sluice::api
