#include "cli/chat/message_json.h"

#include <algorithm>
#include <array>

#include "base/ascii.h"
#include "base/error.h"

namespace sluice::cli {
namespace {

// In the order of Role.
constexpr std::array<std::string_view, 4> kRoleNames{"system", "user", "assistant", "tool"};

}  // namespace

Json message_json(const Message& message) {
  Json json{{"role", kRoleNames[static_cast<size_t>(message.role)]}, {"content", message.content}};
  if (!message.reasoning.empty()) json["reasoning_content"] = message.reasoning;
  for (const ToolCall& call : message.calls) {
    json["tool_calls"].push_back(
        {{"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
  }
  if (!message.call_id.empty()) json["tool_call_id"] = message.call_id;
  return json;
}

Message message_from(const Json& json) {
  const auto* role = std::ranges::find(kRoleNames, lowercase(text_field(json, "role")));
  if (role == kRoleNames.end()) fail("the message has no known role");
  Message message{.role = static_cast<Role>(role - kRoleNames.begin()),
                  .content = text_field(json, "content"),
                  .reasoning = text_field(json, "reasoning_content"),
                  .call_id = text_field(json, "tool_call_id")};
  for (const Json& call : field(json, "tool_calls", Json::array())) {
    const Json& function = call.at("function");
    message.calls.push_back({text_field(call, "id"), text_field(function, "name"), text_field(function, "arguments")});
  }
  return message;
}

std::string json_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace sluice::cli
