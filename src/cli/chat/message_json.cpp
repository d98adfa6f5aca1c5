#include "cli/chat/message_json.h"

#include <algorithm>
#include <array>

#include "base/encoding/ascii.h"
#include "base/encoding/base64.h"
#include "base/error.h"
#include "chat/attachments.h"
#include "chat/document_text.h"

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
  for (const AttachedImage& image : message.images) {
    json["images"].push_back({{"at", image.at}, {"sha256", image.key}});
    if (image.is_document) json["images"].back()["document"] = image.name;
  }
  return json;
}

Json request_message_json(const Message& message) {
  Json json = message_json(message);
  if (json.erase("images") == 0) return json;
  Json& parts = json["content"] = Json::array();
  auto image = message.images.begin();
  for (const std::string_view text : texts_around_images(message)) {
    if (!text.empty()) parts.push_back({{"type", "text"}, {"text", text}});
    if (image == message.images.end()) break;
    // The server goes by the content, whatever the type.
    const std::string data = image->file ? encode_base64(*image->file) : "";
    if (image->is_document) {
      const std::string url = "data:application/octet-stream;base64," + data;
      parts.push_back({{"type", "file"}, {"file", {{"filename", image->name}, {"file_data", url}}}});
    } else {
      parts.push_back({{"type", "image_url"}, {"image_url", {{"url", "data:image/*;base64," + data}}}});
    }
    ++image;
  }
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
  for (const Json& image : field(json, "images", Json::array())) {
    const AttachedImage attached{.at = field<size_t>(image, "at", 0),
                                 .name = document_name(text_field(image, "document")),
                                 .key = text_field(image, "sha256")};
    message.images.push_back(image.contains("document") ? as_document(attached) : attached);
  }
  return message;
}

std::string json_line(const Json& json) { return json_text(json) + "\n"; }

}  // namespace sluice::cli
