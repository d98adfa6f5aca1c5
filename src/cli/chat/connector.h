#pragma once

#include "cli/chat/answerer.h"
#include "cli/chat/saved_chat.h"

namespace sluice::cli {

// Decides who answers a chat: a server that it names, the user's background server, or this process.
class Connector {
 public:
  struct Settings {
    RunArguments arguments;
    std::optional<std::string> api_key;
    bool starts_background = false;  // Else it uses only one that runs.
    bool needs_own_process = false;
    bool leaves_no_trace = false;
  };

  explicit Connector(Settings settings) : settings_(std::move(settings)) {}

  // Any earlier answerer must be gone, since it holds the memory.
  std::unique_ptr<Answerer> connect(const ChatPartner& partner, const OptionTexts& chat_settings);

 private:
  bool can_use_background(const std::string& model) const;

  Settings settings_;
  bool has_loaded_ = false;
};

}  // namespace sluice::cli
