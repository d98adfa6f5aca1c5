#pragma once

// A conversation in no API's shape. Adapters fill it with whatever a client sent, however odd.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/encoding/json.h"

namespace sluice {

enum class Role : uint8_t { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // The text of a JSON object. In a replayed or cut-off call it may be anything.
};

struct ImageCells;

// An image, or another file that came with a message.
struct AttachedImage {
  size_t at = 0;  // Its place in the message's content.
  std::shared_ptr<const std::string> file;
  std::string problem;                      // Why it cannot be read, such as "it is empty".
  std::string name;                         // For errors; may be empty.
  std::string key;                          // Finds the file again where a conversation is stored without it.
  std::shared_ptr<const ImageCells> cells;  // The service fills this in.
  const char* other_kind = nullptr;         // Such as "video", if it is no image at all.
  bool is_document = false;                 // A PDF or a text file. Other kinds have a problem.
};

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::string reasoning;              // Of the assistant.
  std::vector<ToolCall> calls;        // Of the assistant.
  std::string call_id;                // Of a tool: the call that it answers, if the client said.
  std::vector<AttachedImage> images;  // In order.
};

struct Tool {
  std::string name;
  std::string description;
  Json parameters;  // A JSON Schema, or null.
};

struct Conversation {
  std::vector<Message> messages;
  std::vector<Tool> tools;
  std::optional<bool> thinking;              // Left out, the model's template decides.
  std::string reasoning_effort;              // A level such as "low", for templates that read one. Never "none".
  Json template_arguments = Json::object();  // Such as preserve_thinking.
  bool continues_last_message = false;       // The last message is the start of the assistant's answer.
  bool add_generation_prompt = true;
};

}  // namespace sluice
