#include "cli/chat/session.h"

#include <algorithm>

#include "base/encoding/ascii.h"
#include "base/io/console.h"
#include "base/os/system.h"
#include "cli/chat/chat_images.h"
#include "cli/chat/chat_settings.h"
#include "cli/chat/line_history.h"
#include "cli/prompt_input.h"
#include "terminal/markdown.h"
#include "terminal/output.h"
#include "terminal/piped_lines.h"
#include "terminal/screen_text.h"

namespace sluice::cli {
namespace {

constexpr size_t kReplayedMessages = 6;
constexpr int kEchoedColumns = 300;

void echo_message(const std::string& text) { write_aside("\n> " + excerpt(text, kEchoedColumns) + "\n"); }

}  // namespace

Session::Session(SavedChat chat, ChatDefaults defaults, Connector connector, TurnSettings settings)
    : chat_(std::move(chat)),
      defaults_(std::move(defaults)),
      connector_(std::move(connector)),
      settings_(std::move(settings)) {
  adopt_chat();
}

// Puts the command line's wishes over those of `chat_`.
void Session::adopt_chat() {
  if (defaults_.system) chat_.set_system(*defaults_.system);
  OptionTexts settings = defaults_.settings;
  // How another model was loaded says nothing about this one, and a loaded one cannot change.
  const bool loads_own_model = !answerer_ && defaults_.partner.model == chat_.partner().model;
  for (const auto& setting : chat_.settings()) {
    if (loads_own_model || !is_load_setting(setting.first)) settings.insert(setting);
  }
  apply_settings(settings, settings_);
  chat_.set_settings(settings);
  if (settings != defaults_.settings) tell(fmt::format("Settings: {}.", describe_settings(settings)));
  withdrawn_.reset();
}

Answerer& Session::answerer() {
  if (!answerer_) answerer_ = connector_.connect(defaults_.partner, chat_.settings());
  return *answerer_;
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
  editor_ = &editor;
  for (const std::string& entry : load_line_history()) editor.remember(entry);
  tell(fmt::format("Chatting with {}. /help lists the commands.", served_name(answerer().model_name())));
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
  if (editor_ && chat_.has_file() && !chat_.messages().empty()) {
    tell(fmt::format("To go on later: sluice chat --resume {}", chat_.name().empty() ? chat_.id() : chat_.name()));
  }
}

bool Session::take_line(const std::string& line) {
  was_stopped_ = false;
  return run_command(line) ? !was_stopped_ : send(line);
}

bool Session::send(const std::string& text) {
  return send({.content = join_paragraphs(std::exchange(input_, {}), text), .images = std::exchange(attached_, {})});
}

bool Session::send(Message message) {
  was_told_of_loss_ = false;
  withdrawn_ = message;
  const size_t before = chat_.messages().size();
  const auto forget_if_answered = [&](Session*) {
    if (chat_.messages().size() > before) withdrawn_.reset();
  };
  const std::unique_ptr<Session, decltype(forget_if_answered)> at_end(this, forget_if_answered);
  return take_turn(std::move(message), chat_, answerer(), settings_);
}

bool Session::may_leave_chat() {
  if (chat_.save() || std::exchange(was_told_of_loss_, false)) return true;
  if (!editor_) fail("the last messages of this chat could not be saved");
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
