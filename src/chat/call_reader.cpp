#include "chat/call_reader.h"

#include <algorithm>

#include "chat/loose_json.h"
#include "chat/markup.h"

namespace sluice {
namespace {

using Form = ArgumentWriter::Form;

// Takes the first byte, and all up to the next of `marks`.
std::string_view take_run(std::string_view& text, std::string_view marks) {
  const std::string_view run = text.substr(0, text.find_first_of(marks, 1));
  text.remove_prefix(run.size());
  return run;
}

class XmlCallReader final : public CallReader {
 public:
  explicit XmlCallReader(ArgumentWriter& writer) : writer_(writer) {}

 private:
  enum class Place : uint8_t { kBetweenValues, kValueStart, kValue };

  bool step(std::string_view& text, bool is_last) override {
    Lookahead ahead(text, is_last);
    if (place_ == Place::kBetweenValues) return read_tag(text, ahead);
    const bool ends = takes_value_end(ahead);
    if (ahead.must_wait()) return false;
    if (ends) {
      writer_.end_value();
      text.remove_prefix(ahead.taken());
    } else if (place_ == Place::kValueStart && text[0] == '\n') {
      text.remove_prefix(1);
    } else {
      writer_.add(take_run(text, "\n<"));
    }
    place_ = ends ? Place::kBetweenValues : Place::kValue;
    return true;
  }

  bool read_tag(std::string_view& text, Lookahead& ahead) {
    if (text[0] != '<') return !take_run(text, "<").empty();
    const std::optional<std::string> name = ahead.take_tag(kParameterOpen);
    const bool ends = !name && (ahead.take(kFunctionClose) || ahead.sees(kCallClose) || sees_next_call(ahead));
    if (ahead.must_wait()) return false;
    if (name) {
      writer_.begin_value(*name, Form::kBareText);
      place_ = Place::kValueStart;
    }
    if (ends) end();
    text.remove_prefix(name || ends ? ahead.taken() : 1);
    return true;
  }

  static bool sees_next_call(Lookahead& ahead) { return ahead.sees(kCallOpen) || ahead.sees(kFunctionOpen); }

  // Values are not escaped, so a closing tag counts only if the call goes on after it as calls do.
  bool takes_value_end(Lookahead& ahead) const {
    const bool starts_line = ahead.take("\n");
    if (ahead.take(kParameterClose)) {
      return ahead.sees(kParameterOpen) || ahead.sees(kFunctionClose) || ahead.sees(kCallClose) ||
             (starts_line && sees_next_call(ahead)) || ahead.sees_end();
    }
    if (!starts_line) return false;
    // The model may have left the closing tag out.
    bool ends = false;
    if (ahead.take(kFunctionClose)) {
      ends = ahead.sees(kCallClose) || ahead.sees_end();
    } else if (ahead.take(kCallClose)) {
      ends = ahead.sees_end();
    } else if (ahead.take(kParameterOpen)) {
      ahead.rewind(1);
      const std::optional<std::string> name = ahead.take_tag(kParameterOpen);
      ends = name && writer_.expects(*name);
    }
    ahead.rewind(1);
    return ends;
  }

  ArgumentWriter& writer_;
  Place place_ = Place::kBetweenValues;
};

class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(ArgumentWriter& writer, bool in_arguments) : writer_(writer), in_arguments_(in_arguments) {}

 private:
  enum class Place : uint8_t { kBetweenMembers, kValueStart, kString, kOtherValue, kQuotedArguments };

  bool step(std::string_view& text, bool is_last) override {
    switch (place_) {
      case Place::kBetweenMembers: return read_key(text, is_last);
      case Place::kValueStart: begin_value(text); break;
      case Place::kString: return read_string(text, is_last);
      case Place::kOtherValue:
        writer_.add(take_scanned(text));
        if (scanner_.ended()) end_value();
        break;
      case Place::kQuotedArguments: read_quoted_arguments(text); break;
    }
    return true;
  }

  bool read_key(std::string_view& text, bool is_last) {
    Lookahead ahead(text, is_last);
    std::optional<std::string> key = text[0] == '"' ? ahead.take_key() : std::nullopt;
    const bool is_tag = text[0] == '<' && (ahead.sees(kCallClose) || ahead.sees(kCallOpen));
    if (ahead.must_wait()) return false;
    if (is_tag || (text[0] == '}' && !std::exchange(in_arguments_, false))) end();
    if (key) {
      key_ = std::move(*key);
      place_ = Place::kValueStart;
    }
    text.remove_prefix(key || is_tag ? ahead.taken() : 1);
    return true;
  }

  void begin_value(std::string_view& text) {
    const char first = text[0];
    const bool holds_arguments = !in_arguments_ && (key_ == "arguments" || key_ == "parameters");
    scanner_ = {};
    if (first == ' ' || first == '\t' || first == '\r' || first == '\n') {
      text.remove_prefix(1);
    } else if (holds_arguments && first == '{') {
      text.remove_prefix(1);
      in_arguments_ = true;
      place_ = Place::kBetweenMembers;
    } else if (holds_arguments && first == '"') {
      place_ = Place::kQuotedArguments;
    } else {
      // Some models put the arguments beside the name.
      if (in_arguments_ || (key_ != "name" && writer_.expects(key_))) {
        writer_.begin_value(key_, first == '"' ? Form::kJsonString : Form::kOtherJson);
      }
      place_ = first == '"' ? Place::kString : Place::kOtherValue;
      text.remove_prefix(first == '"' ? 1 : 0);
    }
  }

  bool read_string(std::string_view& text, bool is_last) {
    if (text[0] == '\\') {
      std::string character;
      const size_t bytes = read_escape(text, is_last, character);
      writer_.add(character);
      text.remove_prefix(bytes);
      return bytes > 0;
    }
    // A quote that the object does not go on from is one that the model failed to escape.
    Lookahead ahead(text, is_last);
    const bool ends = ahead.take("\"") && (ahead.sees(",") || ahead.sees("}") || ahead.sees(kCallClose) ||
                                           ahead.sees_end() || ahead.take_key());
    if (ahead.must_wait()) return false;
    if (ends) {
      text.remove_prefix(1);
      end_value();
    } else {
      writer_.add(take_run(text, "\\\""));
    }
    return true;
  }

  // The arguments as a string of JSON, as the OpenAI API has them.
  void read_quoted_arguments(std::string_view& text) {
    quoted_ += take_scanned(text);
    if (!scanner_.ended()) return;
    const std::string object = unescape_json(std::string_view(quoted_).substr(1, quoted_.size() - 2));
    // Only up to the object's end, so that strings within strings are not opened again.
    JsonCallReader(writer_, true).read(std::string_view(object).substr(0, ValueScanner().scan(object)), true);
    quoted_.clear();
    end_value();
  }

  std::string_view take_scanned(std::string_view& text) {
    const std::string_view part = text.substr(0, scanner_.scan(text));
    text.remove_prefix(part.size());
    return part;
  }

  void end_value() {
    writer_.end_value();
    place_ = Place::kBetweenMembers;
  }

  ArgumentWriter& writer_;
  bool in_arguments_;
  Place place_ = Place::kBetweenMembers;
  std::string key_;
  ValueScanner scanner_;
  std::string quoted_;
};

}  // namespace

std::unique_ptr<CallReader> CallReader::create(CallSyntax syntax, ArgumentWriter& writer) {
  if (syntax == CallSyntax::kXml) return std::make_unique<XmlCallReader>(writer);
  return std::make_unique<JsonCallReader>(writer, false);
}

size_t CallReader::read(std::string_view text, bool is_last) {
  const size_t offered = text.size();
  while (!text.empty() && !ended_ && step(text, is_last)) {
  }
  return offered - text.size();
}

}  // namespace sluice
