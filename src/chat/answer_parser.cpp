#include "chat/answer_parser.h"

#include <algorithm>
#include <deque>
#include <random>

#include "base/error.h"
#include "chat/loose_json.h"
#include "chat/markup.h"
#include "text/text_stream.h"

namespace sluice {
namespace {

std::string fresh_call_id() {
  std::random_device source;
  return fmt::format("call_{:08x}{:08x}{:08x}", source(), source(), source());
}

// Drops white space at the start of a text, and holds it back wherever the text could end.
class Trimmer {
 public:
  explicit Trimmer(bool has_begun = false) : has_begun_(has_begun) {}

  std::string_view skip_start(std::string_view text) {
    if (!has_begun_) text = trim_start(text);
    has_begun_ |= !text.empty();
    return text;
  }

  std::string hold_end(std::string_view text) {
    const std::string_view body = trim_end(text);
    std::string shown = body.empty() ? std::string() : std::exchange(held_, {}).append(body);
    held_ += text.substr(body.size());
    return shown;
  }

  // After a call the text begins anew, set apart from any before it.
  void interrupt(bool follows_text) {
    has_begun_ = false;
    if (!follows_text) held_.clear();
    if (follows_text && held_.empty()) held_ = "\n";
  }

 private:
  bool has_begun_;
  std::string held_;
};

}  // namespace

struct AnswerParser::State {
  enum class Place : uint8_t { kStart, kReasoning, kText, kUnnamedCall, kCall, kAfterCall, kDone };

  State(const Dialect& dialect, const CallFormat& format, Settings given)
      : reasoning_tags(dialect.reasoning),
        format(format),
        settings(std::move(given)),
        place(settings.continues_text ? (settings.starts_in_reasoning ? Place::kReasoning : Place::kText)
                                      : Place::kStart),
        stops(settings.stop_strings),
        reasoning_trimmer(place == Place::kReasoning),
        text_trimmer(place == Place::kText) {
    message.role = Role::kAssistant;
  }

  void read(std::string_view characters, bool is_last) {
    if (place == Place::kDone) return;
    pending += characters;
    std::string_view text = pending;
    while (!text.empty() && step(text, is_last)) {
    }
    read_bytes += pending.size() - text.size();
    pending.erase(0, pending.size() - text.size());
    while (!call_tokens.empty() && call_tokens.front() < read_bytes) call_tokens.pop_front();
  }

  void read_call_token() {
    // The decoder may first give up on an unfinished character.
    const std::string characters = decoder.push(format.tags.open);
    call_tokens.push_back(read_bytes + pending.size() + characters.size() - format.tags.open.size());
    read(characters, false);
  }

  // Returns false if more text is needed first.
  bool step(std::string_view& text, bool is_last) {
    Lookahead ahead(text, is_last);
    switch (place) {
      case Place::kStart: return read_start(text, ahead);
      case Place::kReasoning:
      case Place::kText: return read_prose(text, ahead);
      case Place::kUnnamedCall: return read_unnamed_call(text);
      case Place::kCall: return read_call(text, is_last);
      case Place::kAfterCall: return read_after_call(text, ahead);
      case Place::kDone: break;
    }
    return false;
  }

  bool read_start(std::string_view& text, Lookahead& ahead) {
    if (const std::string_view rest = trim_start(text); rest.size() < text.size()) {
      text = rest;
      return true;
    }
    const bool opens = ahead.take(reasoning_tags.open);
    if (ahead.must_wait()) return false;
    text.remove_prefix(ahead.taken());
    place = opens || settings.starts_in_reasoning ? Place::kReasoning : Place::kText;
    return true;
  }

  bool read_prose(std::string_view& text, Lookahead& ahead) {
    // A model may close a reasoning that the template has closed already.
    const bool is_before_answer = !has_text && !settings.continues_text && !settings.is_constrained;
    const bool closes_reasoning =
        (place == Place::kReasoning || reasoning_left_open || is_before_answer) && ahead.take(reasoning_tags.close);
    const std::optional<CallOpening> opening = closes_reasoning ? std::nullopt : take_opening(text, ahead);
    if (ahead.must_wait()) return false;
    if (!closes_reasoning && !opening) {
      const std::string_view run = text.substr(0, text.find_first_of(markup_starts, 1));
      text.remove_prefix(run.size());
      follow_lines(run);
      place == Place::kReasoning ? add_reasoning(run) : add_text(run);
      return true;
    }
    in_fence = false;
    at_line_start = true;
    if (closes_reasoning) {
      place = Place::kText;
      reasoning_left_open = false;
    } else {
      open_call(*opening, text.substr(0, ahead.taken()));
    }
    text.remove_prefix(ahead.taken());
    return true;
  }

  // `text` is the end of `pending`.
  bool may_open_call(std::string_view text) const {
    if (settings.tools.empty() || format.first_bytes.find(text[0]) == std::string_view::npos) return false;
    if (!settings.needs_call_token || (settings.is_constrained && place == Place::kText && !has_text)) return true;
    return std::ranges::binary_search(call_tokens, read_bytes + pending.size() - text.size());
  }

  std::optional<CallOpening> take_opening(std::string_view text, Lookahead& ahead) const {
    if (!may_open_call(text)) return std::nullopt;
    const auto is_declared = [&](const std::string& name) { return find_tool(name) != nullptr; };
    return format.take_opening(ahead, {is_declared, place == Place::kText, in_fence, at_line_start});
  }

  // `markup` is what the opening took, which is text again if no call comes of it.
  void open_call(const CallOpening& opening, std::string_view markup) {
    if (!opening.name.empty()) return begin_call(opening);
    unnamed_call = markup;
    unnamed_start = markup.size();
    unnamed_scanner = {};
    place = Place::kUnnamedCall;
  }

  const Tool* find_tool(const std::string& name) const {
    const auto found =
        std::find_if(settings.tools.begin(), settings.tools.end(), [&](const Tool& tool) { return tool.name == name; });
    return found == settings.tools.end() ? nullptr : &*found;
  }

  // Nothing can be sent before the name, so the whole object is held.
  bool read_unnamed_call(std::string_view& text) {
    const size_t bytes = unnamed_scanner.scan(text);
    unnamed_call += text.substr(0, bytes);
    text.remove_prefix(bytes);
    if (!unnamed_scanner.ended()) return true;
    const std::optional<std::string> object = mend_json(std::string_view(unnamed_call).substr(unnamed_start));
    const SortedJson name = object ? SortedJson::parse(*object)["name"] : SortedJson();
    place = Place::kText;
    if (!object || !name.is_string() || name.get_ref<const std::string&>().empty()) {
      add_text(unnamed_call);
      return true;
    }
    begin_call({name.get<std::string>()});
    std::string_view members = *object;
    read_call(members, true);
    return true;
  }

  void begin_call(const CallOpening& opening) {
    static const Json kNoSchema;
    reasoning_left_open |= place == Place::kReasoning;
    show_text(stops.finish());
    text_trimmer.interrupt(!message.content.empty() || settings.continues_text);
    const Tool* tool = find_tool(opening.name);
    writer = std::make_unique<ArgumentWriter>(tool != nullptr ? tool->parameters : kNoSchema);
    reader = opening.make_reader ? opening.make_reader(*writer) : make_json_call_reader(*writer, format.tags);
    message.calls.push_back({.id = fresh_call_id(), .name = opening.name});
    events.emplace_back(CallStart{call_index(), message.calls.back().id, opening.name});
    place = Place::kCall;
    has_open_call = true;
  }

  bool read_call(std::string_view& text, bool is_last) {
    text.remove_prefix(reader->read(text, is_last));
    reader->ended() ? end_call() : show_arguments();
    return reader->ended();
  }

  void end_call() {
    writer->close();
    show_arguments();
    events.emplace_back(CallEnd{call_index()});
    place = Place::kAfterCall;
    has_open_call = false;
  }

  bool read_after_call(std::string_view& text, Lookahead& ahead) {
    const auto is_declared = [&](const std::string& name) { return find_tool(name) != nullptr; };
    const CallSequel sequel = format.take_sequel(ahead, {.is_declared = is_declared, .in_answer = true});
    if (ahead.must_wait()) return false;
    if (!sequel.is_spare) place = settings.single_call ? Place::kDone : Place::kText;
    if (sequel.next && place == Place::kText) open_call(*sequel.next, text.substr(0, ahead.taken()));
    text.remove_prefix(ahead.taken());
    return true;
  }

  void finish(bool cut_off) {
    read(decoder.finish(), false);
    // The start of a closing tag says nothing that the call does not.
    if (place == Place::kAfterCall && format.tags.close.starts_with(trim(pending))) pending.clear();
    read({}, true);
    if (place == Place::kUnnamedCall) {
      place = Place::kText;
      add_text(unnamed_call);
    }
    if (place == Place::kCall && cut_off) {
      writer->abandon();
      show_arguments();
    } else if (place == Place::kCall) {
      end_call();
    }
    show_text(stops.finish());
  }

  void add_reasoning(std::string_view run) {
    add_delta<ReasoningDelta>(reasoning_trimmer.hold_end(reasoning_trimmer.skip_start(run)), message.reasoning);
  }

  // Stop strings see white space before it is held back, since they may consist of it.
  void add_text(std::string_view run) {
    has_text |= !trim_start(run).empty();
    show_text(stops.push(text_trimmer.skip_start(run)));
    if (stops.stopped()) place = Place::kDone;
  }

  void show_text(std::string_view text) { add_delta<TextDelta>(text_trimmer.hold_end(text), message.content); }

  // Keeps track of Markdown's code fences, in which calls are examples.
  void follow_lines(std::string_view run) {
    for (const char byte : run) {
      backticks = byte == '`' && (at_line_start || backticks > 0) ? backticks + 1 : 0;
      if (backticks == 3) in_fence = !in_fence;
      at_line_start = byte == '\n' || (at_line_start && byte == ' ');
    }
  }

  template <class Delta>
  void add_delta(const std::string& text, std::string& whole) {
    if (text.empty()) return;
    whole += text;
    if (events.empty() || !std::holds_alternative<Delta>(events.back())) events.emplace_back(Delta{});
    std::get<Delta>(events.back()).text += text;
  }

  void show_arguments() {
    std::string piece = writer->take_output();
    if (piece.empty()) return;
    message.calls.back().arguments += piece;
    events.emplace_back(CallDelta{call_index(), std::move(piece)});
  }

  int call_index() const { return static_cast<int>(message.calls.size()) - 1; }

  const Tags reasoning_tags;
  const CallFormat& format;
  const std::string markup_starts = std::string(format.first_bytes).append(reasoning_tags.close.substr(0, 1));
  const Settings settings;
  Place place;
  TextStream decoder{std::vector<std::string>()};
  std::string pending;             // Whole characters that may begin markup.
  size_t read_bytes = 0;           // Of the output before `pending`.
  std::deque<size_t> call_tokens;  // Where in the output those in `pending` begin.

  TextStream stops;
  Trimmer reasoning_trimmer;
  Trimmer text_trimmer;
  bool reasoning_left_open = false;  // A call ended the reasoning, so its closing tag may still come.
  bool has_text = false;
  bool at_line_start = true;
  bool in_fence = false;
  size_t backticks = 0;

  std::unique_ptr<ArgumentWriter> writer;
  std::unique_ptr<CallReader> reader;
  bool has_open_call = false;
  std::string unnamed_call;
  size_t unnamed_start = 0;  // Of its object.
  ValueScanner unnamed_scanner;

  Message message;
  std::vector<AnswerEvent> events;
};

AnswerParser::AnswerParser(const Dialect& dialect, const CallFormat& calls, Settings settings)
    : state_(std::make_unique<State>(dialect, calls, std::move(settings))) {}
AnswerParser::~AnswerParser() = default;

std::vector<AnswerEvent> AnswerParser::push(std::string_view bytes) {
  state_->read(state_->decoder.push(bytes), false);
  return std::exchange(state_->events, {});
}

std::vector<AnswerEvent> AnswerParser::push_call_token() {
  state_->read_call_token();
  return std::exchange(state_->events, {});
}

std::vector<AnswerEvent> AnswerParser::finish(bool cut_off) {
  state_->finish(cut_off);
  return std::exchange(state_->events, {});
}

bool AnswerParser::in_reasoning() const {
  return state_->place == State::Place::kReasoning ||
         (state_->place == State::Place::kStart && state_->settings.starts_in_reasoning);
}

bool AnswerParser::is_done() const { return state_->place == State::Place::kDone || state_->stops.stopped(); }
std::string_view AnswerParser::stop_string() const { return state_->stops.stop_string(); }
const Message& AnswerParser::message() const { return state_->message; }
bool AnswerParser::has_open_call() const { return state_->has_open_call; }

}  // namespace sluice
