// The commands of a terminal chat.

#include <algorithm>
#include <array>

#include "base/encoding/ascii.h"
#include "base/io/file.h"
#include "cli/chat/chat_images.h"
#include "cli/chat/chat_list.h"
#include "cli/chat/chat_settings.h"
#include "cli/chat/session.h"
#include "cli/documents.h"
#include "store/model_name.h"
#include "terminal/output.h"

namespace sluice::cli {
namespace {

constexpr size_t kMaxChatNameBytes = 64;
constexpr std::string_view kHowToSend = "To send the line as a message, put a space before it";
constexpr std::string_view kKeysHelp =
    R"(Ctrl-C stops an answer. Alt-Enter starts a new line, and a paste is one message.
Up and Ctrl-R bring back earlier messages.
)";

// The first word, if the line starts with a slash and a word, unlike /etc/hosts or a comment in C. Only a system prompt
// may go on over several lines.
std::string command_name(const std::string& line) {
  const std::string text = lowercase(trimmed(line));
  const std::string name = text.substr(0, text.find_first_of(" \t\n"));
  const bool is_word =
      name.size() > 1 && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_?", 1) == std::string::npos;
  return line.starts_with('/') && is_word && (name == "/system" || text.find('\n') == std::string::npos) ? name : "";
}

std::string as_markdown(const SavedChat& chat) {
  std::string text = chat.system().empty() ? "" : fmt::format("## System\n\n{}\n\n", chat.system());
  for (const Message& message : chat.messages()) {
    text += message.role == Role::kUser   ? "## User\n\n"
            : message.role == Role::kTool ? "## Result\n\n"
                                          : "## Assistant\n\n";
    for (const AttachedImage& file : message.images)
      text += fmt::format("[{}]\n\n", file.is_document ? file.name : "image");
    if (!message.content.empty()) text += message.content + "\n\n";
    for (const ToolCall& call : message.calls) text += fmt::format("    {} {}\n\n", call.name, call.arguments);
  }
  return text;
}

void check_chat_name(const std::string& name, const SavedChat& chat) {
  const std::string lower = lowercase(name);
  if (name.size() > kMaxChatNameBytes || name.find_first_of(" \t/") != std::string::npos || name.starts_with('-'))
    fail("a chat's name is one word of at most {} bytes; for a file, end the name in .md", kMaxChatNameBytes);
  if (lower == "last" || is_hex(lower, lower.size())) fail("'{}' could be taken for an id; choose another name", name);
  if (const auto other = find_named_chat(name); other && other->stem() != chat.id())
    fail("the chat {} already has the name '{}'", other->stem().string(), name);
}

}  // namespace

struct Session::Command {
  std::string_view name, operand, help;  // One without help is another name for the one before it.
  void (Session::*run)(const std::string&);
};

std::span<const Session::Command> Session::commands() {
  static constexpr auto kCommands = std::to_array<Command>({
      {"/model", "[NAME]", "show the model, or go on with another", &Session::set_model},
      {"/system", "[TEXT|none]", "show or set the system prompt", &Session::set_system},
      {"/set", "[NAME VALUE]", "show the settings, or change one such as temperature", &Session::set},
      {"/think", "on|hide|off", "show the reasoning, hide it, or answer without", &Session::set_thinking},
      {"/image", "FILE", "add an image to the next message", &Session::add_image},
      {"/file", "FILE", "add a PDF or a text file to the next message", &Session::add_file},
      {"/retry", "", "answer the last message again", &Session::retry},
      {"/clear", "", "start a new chat", &Session::clear},
      {"/save", "[NAME|FILE.md]", "keep this chat under a name, or write it as Markdown", &Session::save_as},
      {"/sessions", "", "list the saved chats", &Session::list_saved},
      {"/resume", "[ID]", "go on with one; without an id, with the newest other", &Session::resume},
      {"/delete", "[ID]", "delete one; without an id, this one", &Session::delete_saved},
      {"/help", "", "show this list, as /? does", &Session::show_help},
      {"/?", "", "", &Session::show_help},
      {"/quit", "", "leave, as /exit, /bye and Ctrl-D do", &Session::leave},
      {"/exit", "", "", &Session::leave},
      {"/bye", "", "", &Session::leave},
  });
  return kCommands;
}

bool Session::run_command(const std::string& line) {
  const std::string name = command_name(line);
  if (name.empty()) return false;
  const std::string rest = trimmed(line.substr(name.size()));
  const auto command = std::ranges::find(commands(), name, &Command::name);
  if (command == commands().end()) {
    if (std::error_code no_path; std::filesystem::exists(line.substr(0, name.size()), no_path)) return false;
    fail("{} is not a command; /help lists them. {}", name, kHowToSend);
  }
  if (command->operand.empty() && !rest.empty()) fail("{} takes nothing after it. {}", name, kHowToSend);
  if (command->operand == "FILE" && rest.empty()) fail("{} takes the name of a file", name);
  (this->*command->run)(rest);
  return true;
}

void Session::show_help(const std::string&) {
  for (const Command& command : commands()) {
    if (!command.help.empty()) report("{:<22}{}\n", fmt::format("{} {}", command.name, command.operand), command.help);
  }
  write_aside(kKeysHelp);
}

void Session::leave(const std::string&) { is_over_ = may_leave_chat(); }

void Session::list_saved(const std::string&) { write_aside(chats_table()); }

void Session::add_image(const std::string& path) {
  attach(attach_image(typed_path(path)));
  tell("The image goes with your next message.");
}

void Session::add_file(const std::string& path) {
  attach(attach_document(typed_path(path)));
  tell("The file goes with your next message.");
}

void Session::begin_chat() {
  chat_ = SavedChat(defaults_.partner, chat_.settings(), defaults_.system.value_or(chat_.system()), defaults_.is_kept);
  attached_.clear();
  withdrawn_.reset();
}

void Session::clear(const std::string&) {
  if (!may_leave_chat()) return;
  begin_chat();
  tell("A new chat begins.");
}

void Session::resume(const std::string& id) {
  const std::filesystem::path path = find_chat(id, chat_.id());
  if (path.stem() == chat_.id()) return tell("That is this chat.");
  if (!may_leave_chat()) return;
  chat_ = SavedChat::resume(path, defaults_.is_kept);
  adopt_chat();
  if (editor_) show_last_messages();
}

void Session::delete_saved(const std::string& id) {
  const std::filesystem::path path = id.empty() ? chats_folder() / (chat_.id() + ".jsonl") : find_chat(id);
  const std::string own_id = path.stem();
  if (editor_) {
    const std::string question =
        fmt::format("Delete {} for good? [y/N] ", own_id == chat_.id() ? "this chat" : "the chat " + own_id);
    const std::string answer = lowercase(trimmed(editor_->ask("", question).text));
    if (answer != "y" && answer != "yes") return tell("It is kept.");
  }
  const bool is_this_chat = own_id == chat_.id();
  // That lets go of the file's lock.
  if (is_this_chat) begin_chat();
  if (std::error_code missing; std::filesystem::exists(path, missing)) delete_chat(path);
  tell(is_this_chat ? "The chat is deleted, and a new one begins." : fmt::format("The chat {} is deleted.", own_id));
}

void Session::save_as(const std::string& name) {
  if (chat_.messages().empty()) fail("this chat has no message yet");
  if (const std::string path = typed_path(name); lowercase(path).ends_with(".md")) {
    write_new_file(path, as_markdown(chat_));
    return tell(fmt::format("The chat is written to {}.", path));
  }
  if (!name.empty()) check_chat_name(name, chat_);
  chat_.keep();
  if (!name.empty()) chat_.set_name(name);
  if (!chat_.save_changes()) fail("this chat could not be saved");
  tell(fmt::format("The chat is saved. To go on later: sluice chat --resume {}",
                   chat_.name().empty() ? chat_.id() : chat_.name()));
}

void Session::retry(const std::string&) {
  was_stopped_ = withdrawn_ ? !send(*withdrawn_) : !retry_turn(chat_, answerer(), settings_);
}

void Session::set(const std::string& words) {
  constexpr std::string_view kSystem = "system ";  // As Ollama has it.
  if (lowercase(words).starts_with(kSystem)) return set_system(trimmed(words.substr(kSystem.size())));
  if (!words.empty()) {
    OptionTexts settings = chat_.settings();
    change_setting(settings, words);
    change_settings(settings);
  }
  tell(chat_.settings().empty() ? "All settings are the model's own or the config file's."
                                : fmt::format("Settings: {}.", describe_settings(chat_.settings())));
}

void Session::set_thinking(const std::string& word) {
  const std::string mode = lowercase(word);
  if (mode != "on" && mode != "hide" && mode != "off") fail("/think takes on, hide or off");
  OptionTexts settings = chat_.settings();
  settings["--think"] = mode;
  change_settings(settings);
  tell(mode == "off" ? "Thinking is off." : mode == "on" ? "Thinking is on." : "Thinking is on, and hidden.");
}

void Session::change_settings(const OptionTexts& settings) {
  apply_settings(settings, settings_);
  chat_.set_settings(settings);
  chat_.save_changes();
}

void Session::set_system(const std::string& text) {
  if (text.empty()) return tell(chat_.system().empty() ? "There is no system prompt." : chat_.system());
  defaults_.system.reset();
  chat_.set_system(lowercase(text) == "none" ? "" : text);
  chat_.save_changes();
  tell(chat_.system().empty() ? "There is no system prompt now." : "The system prompt is set.");
}

void Session::set_model(const std::string& name) {
  if (!name.empty()) {
    ChatPartner partner{name, defaults_.partner.url};
    if (partner.url.empty()) {
      partner.model = lasting_name(resolve_model(typed_path(name), Config::load()));
      // A slip in the name should cost neither a download nor the model that is loaded.
      find_local_model(partner.model);
    }
    answerer_.reset();
    answerer_ = connector_.connect(partner, chat_.settings());
    chat_.set_partner(defaults_.partner = partner);
    chat_.save_changes();
  }
  tell(fmt::format("The model is {}.", served_name(answerer().model_name())));
}

}  // namespace sluice::cli
