#include "cli/chat/session.h"

#include <algorithm>
#include <array>

#include "base/encoding/ascii.h"
#include "base/io/console.h"
#include "base/os/system.h"
#include "cli/chat/chat_images.h"
#include "cli/chat/chat_list.h"
#include "cli/chat/line_history.h"
#include "cli/documents.h"
#include "cli/prompt_input.h"
#include "terminal/markdown.h"
#include "terminal/output.h"
#include "terminal/piped_lines.h"
#include "terminal/screen_text.h"

namespace sluice::cli {
namespace {

constexpr size_t kReplayedMessages = 6;
constexpr int kEchoedColumns = 300;
constexpr std::string_view kHelp = R"(/clear               start a new chat
/file FILE           add a PDF or a text file to the next message
/image FILE          add an image to the next message
/sessions            list the saved chats
/resume [ID]         go on with one; without an id, with the newest other
/think on|hide|off   show the reasoning, hide it, or answer without
/quit, /exit         leave, as Ctrl-D does
Ctrl-C stops an answer. Alt-Enter starts a new line, and a paste is one message.
Up and Ctrl-R bring back earlier messages.
)";

constexpr std::array<std::string_view, 5> kBareCommands = {"/clear", "/exit", "/help", "/quit", "/sessions"};
constexpr std::string_view kHowToSend = "To send the line as a message, put a space before it";

// One line that starts with a slash and a word, unlike /etc/hosts or a comment in C.
bool looks_like_command(const std::string& line) {
  const std::string text = lowercase(trimmed(line));
  const size_t end = std::min(text.find_first_of(" \t"), text.size());
  return line.starts_with('/') && end > 1 && text.find('\n') == std::string::npos &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_?", 1) >= end;
}

void echo_message(const std::string& text) { write_aside("\n> " + excerpt(text, kEchoedColumns) + "\n"); }

}  // namespace

Session::Session(SavedChat chat, ChatDefaults defaults, Answerer& answerer, TurnSettings settings)
    : chat_(std::move(chat)), defaults_(std::move(defaults)), answerer_(answerer), settings_(std::move(settings)) {
  if (defaults_.system) chat_.set_system(*defaults_.system);
}

void Session::attach(AttachedImage image) {
  size_t bytes = image.file->size();
  for (const AttachedImage& earlier : attached_) bytes += earlier.file->size();
  if (bytes > kMaxChatImageBytes)
    fail("a message's images and files may take at most {} MiB", kMaxChatImageBytes / kMiB);
  attached_.push_back(std::move(image));
}

void Session::run_script(const std::vector<std::string>& prompts, std::string input) {
  const bool reads_lines = prompts.empty() && input.empty();
  input_ = std::move(input);
  PipedLines piped;
  for (size_t index = 0; !is_over_ && (reads_lines || index < prompts.size()); ++index) {
    const std::optional<std::string> line = reads_lines ? piped.next() : prompts[index];
    if (stop_was_requested()) fail("interrupted");
    if (!line) break;
    if (trimmed(*line).empty()) continue;
    if (standard_error_is_terminal() && prompts.size() != 1) echo_message(*line);
    if (!take_line(*line)) fail("interrupted");
  }
  if (!input_.empty() && !send("")) fail("interrupted");
  if (!attached_.empty())
    fail("no message follows the {} {}", attached_.back().is_document ? "file" : "image", attached_.back().name);
}

void Session::run_on_terminal(LineEditor& editor) {
  is_interactive_ = true;
  for (const std::string& entry : load_line_history()) editor.remember(entry);
  tell(fmt::format("Chatting with {}. /help lists the commands.", answerer_.model_name()));
  show_last_messages();
  while (!is_over_ && !leaving_was_requested()) {
    write_aside("\n");
    forget_stop_request();
    const TypedLine line = editor.read("> ");
    if (line.end == TypedLine::End::kClosed) {
      is_over_ = may_leave_chat();
    } else if (line.end == TypedLine::End::kCancelled) {
      if (line.text.empty()) tell("To leave, type /quit or Ctrl-D.");
    } else if (!trimmed(line.text).empty()) {
      editor.remember(line.text);
      try {
        take_line(line.text);
      } catch (const Error& error) {
        warn(error.what());
      }
    }
  }
}

void Session::finish() {
  if (!chat_.save()) fail("the last messages of this chat could not be saved");
  if (is_interactive_ && chat_.has_file() && !chat_.messages().empty()) {
    tell(fmt::format("To go on later: sluice chat --resume {}", chat_.id()));
  }
}

bool Session::take_line(const std::string& line) { return run_command(line) || send(line); }

bool Session::send(const std::string& text) {
  was_told_of_loss_ = false;
  return take_turn(
      {.content = join_paragraphs(std::exchange(input_, {}), text), .images = std::exchange(attached_, {})}, chat_,
      answerer_, settings_);
}

bool Session::run_command(const std::string& line) {
  const std::string typed = trimmed(line);
  if (!looks_like_command(line)) return false;
  const size_t space = std::min(typed.find_first_of(" \t"), typed.size());
  const std::string name = lowercase(typed.substr(0, space));
  const std::string word = trimmed(typed.substr(space));
  if (name == "/image") {
    if (word.empty()) fail("/image takes the name of a file");
    attach(attach_image(typed_path(word)));
    tell("The image goes with your next message.");
  } else if (name == "/file") {
    if (word.empty()) fail("/file takes the name of a file");
    attach(attach_document(typed_path(word)));
    tell("The file goes with your next message.");
  } else if (name == "/resume") {
    resume(word);
  } else if (name == "/think") {
    set_thinking(lowercase(word));
  } else if (std::ranges::count(kBareCommands, name) == 0) {
    if (std::error_code no_path; std::filesystem::exists(typed.substr(0, space), no_path)) return false;
    fail("{} is not a command; /help lists them. {}", name, kHowToSend);
  } else if (!word.empty()) {
    fail("{} takes nothing after it. {}", name, kHowToSend);
  } else if (name == "/clear") {
    if (!may_leave_chat()) return true;
    chat_ = SavedChat(defaults_.partner, defaults_.system.value_or(chat_.system()), defaults_.is_kept);
    attached_.clear();
    tell("A new chat begins.");
  } else if (name == "/sessions") {
    write_aside(chats_table());
  } else if (name == "/help") {
    write_aside(kHelp);
  } else {
    is_over_ = may_leave_chat();
  }
  return true;
}

void Session::set_thinking(const std::string& mode) {
  if (mode != "on" && mode != "hide" && mode != "off") fail("/think takes on, hide or off");
  settings_.thinking = mode != "off";
  settings_.shows_reasoning = mode != "hide";
  tell(mode == "off" ? "Thinking is off." : mode == "on" ? "Thinking is on." : "Thinking is on, and hidden.");
}

void Session::resume(const std::string& id) {
  const std::filesystem::path path = find_chat(id, chat_.id());
  if (path.stem() == chat_.id()) return tell("That is this chat.");
  if (!may_leave_chat()) return;
  chat_ = SavedChat::resume(path, defaults_.is_kept);
  if (defaults_.system) chat_.set_system(*defaults_.system);
  if (is_interactive_) show_last_messages();
}

bool Session::may_leave_chat() {
  if (chat_.save() || std::exchange(was_told_of_loss_, false)) return true;
  if (!is_interactive_) fail("the last messages of this chat could not be saved");
  was_told_of_loss_ = true;
  warn("the last messages of this chat are not saved; make room on the disk, or ask again to give them up");
  return false;
}

void Session::show_last_messages() const {
  const std::vector<Message>& messages = chat_.messages();
  if (messages.empty()) return;
  const size_t skipped = subtract_or_zero(messages.size(), kReplayedMessages);
  tell(fmt::format("Resuming chat {}{}.", chat_.id(),
                   skipped ? fmt::format(", after {} earlier messages", skipped) : ""));
  for (size_t index = skipped; index < messages.size(); ++index) {
    const Message& message = messages[index];
    if (message.role == Role::kUser) {
      std::string marks;
      for (const AttachedImage& file : message.images) marks += file.is_document ? "[" + file.name + "] " : "[image] ";
      echo_message(marks + message.content);
    } else if (message.role == Role::kTool) {
      tell(excerpt(message.content, kEchoedColumns));
    } else if (!message.content.empty()) {
      const std::string text = harmless(message.content) + "\n";
      MarkdownStream markdown(terminal_columns(stderr));
      write_styled_aside(takes_styles(stderr) ? markdown.push(text) : text);
      write_styled_aside(markdown.finish());
    }
    for (const ToolCall& call : message.calls) tell(excerpt(call.name + " " + call.arguments, kEchoedColumns));
  }
}

}  // namespace sluice::cli
