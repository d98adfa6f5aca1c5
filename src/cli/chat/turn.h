#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/chat/answerer.h"
#include "cli/chat/saved_chat.h"
#include "terminal/line_editor.h"

namespace sluice::cli {

struct TurnSettings {
  GenerationOptions options;
  std::optional<bool> thinking;
  std::optional<int> thinking_budget;
  bool shows_reasoning = true;
  bool json = false;
  LineEditor* shell_guard = nullptr;  // Asks before each command. Without one the model gets no tool.
};

// Sends the user's message, and shows and saves the answers and commands that follow. A message that gets no answer
// is withdrawn. Returns false if the user stopped the turn. After an Error the chat can go on.
bool take_turn(Message message, SavedChat& chat, Answerer& answerer, const TurnSettings& settings);
// Answers the user's last message anew. The old answer stays if no other comes.
bool retry_turn(SavedChat& chat, Answerer& answerer, const TurnSettings& settings);

}  // namespace sluice::cli
