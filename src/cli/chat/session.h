#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/chat/connector.h"
#include "cli/chat/turn.h"

namespace sluice::cli {

// How the command line wants chats to be opened.
struct ChatDefaults {
  ChatPartner partner;
  OptionTexts settings;               // Outrank those of a resumed chat.
  std::optional<std::string> system;  // Replaces that of a resumed chat.
  bool is_kept = true;
};

// Takes the user's lines, each a message or a command such as /clear.
class Session {
 public:
  Session(SavedChat chat, ChatDefaults defaults, Connector connector, TurnSettings settings);

  // Loads the model, or reaches the server.
  Answerer& answerer();
  void offer_shell(LineEditor& guard) { settings_.shell_guard = &guard; }
  // For the next message.
  void attach(AttachedImage image);
  // `input` joins the first message. With neither, it reads standard input. Throws at the first failure.
  void run_script(const std::vector<std::string>& prompts, std::string input);
  // Goes on after failures, until the user leaves.
  void run_on_terminal(LineEditor& editor);
  // Throws if the chat is not all on the disk.
  void finish();

 private:
  // False if the user stopped the answer.
  bool take_line(const std::string& line);
  bool send(Message message);
  bool send(const std::string& text);
  // False if the line is no command.
  bool run_command(const std::string& line);

  // The commands, in session_commands.cpp. Each gets the rest of its line.
  struct Command;
  static std::span<const Command> commands();
  void add_image(const std::string& path);
  void add_file(const std::string& path);
  void clear(const std::string&);
  void delete_saved(const std::string& id);
  void leave(const std::string&);
  void list_saved(const std::string&);
  void resume(const std::string& id);
  void retry(const std::string&);
  void save_as(const std::string& name);
  void set(const std::string& words);
  void set_model(const std::string& name);
  void set_system(const std::string& text);
  void set_thinking(const std::string& mode);
  void show_help(const std::string&);

  void change_settings(const OptionTexts& settings);
  void adopt_chat();
  void begin_chat();
  bool may_leave_chat();
  void show_last_messages() const;

  SavedChat chat_;
  ChatDefaults defaults_;
  Connector connector_;
  std::unique_ptr<Answerer> answerer_;  // Null after a model has failed to load.
  TurnSettings settings_;
  std::vector<AttachedImage> attached_;
  std::optional<Message> withdrawn_;  // For /retry.
  LineEditor* editor_ = nullptr;      // In an interactive chat.
  std::string input_;                 // For the next message.
  bool was_stopped_ = false;
  bool is_over_ = false;
  bool was_told_of_loss_ = false;
};

}  // namespace sluice::cli
