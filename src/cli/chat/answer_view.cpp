#include "cli/chat/answer_view.h"

#include <fmt/format.h>

#include "base/io/console.h"
#include "cli/report.h"
#include "terminal/screen_text.h"

namespace sluice::cli {
namespace {

constexpr double kLoggedProgressSeconds = 10;

double token_rate(int tokens, double seconds) { return tokens > 0 && seconds > 0 ? tokens / seconds : 0; }

double prompt_speed(const Usage& usage) {
  return token_rate(usage.prompt_tokens - usage.cached_tokens, usage.prompt_seconds);
}

// The first token comes from the prompt's pass.
double decode_speed(const Usage& usage) { return token_rate(usage.generated_tokens - 1, usage.decode_seconds); }

}  // namespace

ReasoningView::ReasoningView() {
  if (takes_styles(stderr)) wrapper_.emplace(terminal_columns(stderr));
}

void ReasoningView::show(std::string_view text) {
  const std::string labelled = (std::exchange(is_showing_, true) ? "" : "Thinking: ") + harmless(text);
  write_styled_aside(wrapper_ ? styled(kDim, wrapper_->push(labelled)) : labelled);
  at_line_start_ = labelled.ends_with('\n');
}

void ReasoningView::finish() {
  if (!std::exchange(is_showing_, false)) return;
  if (wrapper_) write_styled_aside(styled(kDim, wrapper_->finish()));
  write_styled_aside(at_line_start_ ? "\n" : "\n\n");
}

AnswerView::AnswerView(Settings settings) : settings_(settings), next_progress_seconds_(kLoggedProgressSeconds) {
  if (takes_styles(stdout)) markdown_.emplace(terminal_columns(stdout));
  set_status("Waiting for the model");
}

void AnswerView::show(const ReplyEvent& event) {
  if (const auto* progress = std::get_if<PromptProgress>(&event)) return show_progress(*progress);
  if (!first_token_seconds_) first_token_seconds_ = stopwatch_.seconds();
  if (const auto* reasoning = std::get_if<ReasoningDelta>(&event)) {
    message_.reasoning += reasoning->text;
    show_reasoning(reasoning->text);
  } else if (const auto* text = std::get_if<TextDelta>(&event)) {
    message_.content += text->text;
    show_text(harmless(text->text));
  } else if (std::holds_alternative<CallStart>(event)) {
    reasoning_.finish();
    set_status("Writing a command");
  }
}

void AnswerView::finish() {
  set_status("");
  reasoning_.finish();
  if (markdown_) write_text(markdown_->finish());
  if (!at_line_start_) write_text("\n");
}

void AnswerView::show_progress(const PromptProgress& progress) {
  std::string text = fmt::format("Reading the prompt: {} of {} tokens", progress.processed, progress.total);
  if (const double speed = token_rate(progress.processed - progress.cached, progress.seconds); speed > 0) {
    text += fmt::format(", {:.0f} s left", (progress.total - progress.processed) / speed);
  }
  set_status(text);
  if (!takes_escape_sequences(stderr) && stopwatch_.seconds() >= next_progress_seconds_) {
    next_progress_seconds_ = stopwatch_.seconds() + kLoggedProgressSeconds;
    tell(text);
  }
}

void AnswerView::show_reasoning(std::string_view text) {
  if (!settings_.shows_reasoning) return set_status(fmt::format("Thinking for {:.0f} s", stopwatch_.seconds()));
  set_status("");
  reasoning_.show(text);
}

void AnswerView::show_text(std::string_view text) {
  reasoning_.finish();
  if (!settings_.shows_text) return set_status("Answering");
  if (!markdown_) return write_text(text);
  write_text(markdown_->push(text));
  if (const size_t rows = markdown_->held_table_rows()) set_status(fmt::format("Writing a table: line {}", rows + 1));
}

void AnswerView::write_text(std::string_view text) {
  if (text.empty()) return;
  set_status("");
  print_styled(text);
  at_line_start_ = text.ends_with('\n');
}

void AnswerView::set_status(const std::string& text) {
  if (text == status_ || !at_line_start_ || reasoning_.is_showing() || !takes_escape_sequences(stderr)) return;
  status_ = text;
  const std::string line = excerpt(text, terminal_columns(stderr) - 1);
  write_styled_aside("\r\033[K" + styled(takes_styles(stderr) ? kDim : "", line));
}

std::string describe_usage(const Usage& usage, int context) {
  std::string text = fmt::format("{} tokens at {:.1f}/s · prompt {} ({} cached) in {:.1f} s", usage.generated_tokens,
                                 decode_speed(usage), usage.prompt_tokens, usage.cached_tokens, usage.prompt_seconds);
  if (context > 0) {
    text += fmt::format(" · context {:.0f}%",
                        100 * (static_cast<double>(usage.prompt_tokens) + usage.generated_tokens) / context);
  }
  return text;
}

Json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"cached_tokens", usage.cached_tokens},
          {"generated_tokens", usage.generated_tokens},
          {"prefill_tokens_per_second", prompt_speed(usage)},
          {"decode_tokens_per_second", decode_speed(usage)}};
}

}  // namespace sluice::cli
