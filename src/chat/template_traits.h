#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "text/chat_template.h"

namespace sluice {

// What a template can do, found by rendering small conversations with it.
struct TemplateTraits {
  explicit TemplateTraits(const ChatTemplate& chat_template);

  // The level nearest to `effort` that the template takes. Empty if `effort` is no level.
  std::string nearest_effort(std::string_view effort) const;

  bool is_chatml = false;  // Each message is one turn between <|im_start|> and <|im_end|>.
  bool shows_tools = false;
  bool shows_tools_first = false;  // Before the system text.
  bool shows_later_system = false;
  bool shows_images = false;  // In a user's message and in a result.
  bool can_think = false;
  CallSyntax call_syntax = CallSyntax::kJson;
  std::vector<bool> takes_effort;  // For each level, from the lowest.
};

}  // namespace sluice
