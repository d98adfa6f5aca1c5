#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/stopwatch.h"
#include "service/reply.h"
#include "terminal/markdown.h"

namespace sluice::cli {

// Shows reasoning on standard error, dimmed at a terminal.
class ReasoningView {
 public:
  ReasoningView();

  void show(std::string_view text);
  // Leaves an empty line after what it has shown.
  void finish();
  bool is_showing() const { return is_showing_; }

 private:
  std::optional<WordWrapper> wrapper_;
  bool is_showing_ = false;
  bool at_line_start_ = false;
};

// Shows one answer as it comes: its text on standard output, and all else on standard error.
class AnswerView {
 public:
  struct Settings {
    bool shows_reasoning = true;
    bool shows_text = true;
  };

  explicit AnswerView(Settings settings);

  void show(const ReplyEvent& event);
  // Shows what was held back, and ends the line.
  void finish();

  // The reasoning and text so far.
  const Message& message() const { return message_; }
  double first_token_seconds() const { return first_token_seconds_.value_or(0); }

 private:
  void show_progress(const PromptProgress& progress);
  void show_reasoning(std::string_view text);
  void show_text(std::string_view text);
  void write_text(std::string_view text);
  // A line on a terminal that the next output replaces.
  void set_status(const std::string& text);

  Settings settings_;
  std::optional<MarkdownStream> markdown_;
  ReasoningView reasoning_;
  Message message_{.role = Role::kAssistant};
  Stopwatch stopwatch_;
  std::optional<double> first_token_seconds_;
  double next_progress_seconds_;
  std::string status_;
  bool at_line_start_ = true;
};

// The speed line. `context` may be 0.
std::string describe_usage(const Usage& usage, int context);
Json usage_json(const Usage& usage);

}  // namespace sluice::cli
