#include "chat/argument_writer.h"

#include "chat/loose_json.h"
#include "chat/markup.h"
#include "text/unicode.h"

namespace sluice {
namespace {

// A value that could still be converted after this many bytes is held to its end.
constexpr size_t kTellingBytes = 64;

}  // namespace

bool ArgumentWriter::expects(const std::string& name) const {
  return !names_.contains(name) && ArgumentType(parameters_, name).is_declared();
}

void ArgumentWriter::begin_value(const std::string& name, Form form) {
  if (!names_.insert(name).second) return;
  output_ += names_.size() == 1 ? "{\"" : ",\"";
  append_escaped(output_, name);
  output_ += "\":";
  type_ = ArgumentType(parameters_, name);
  form_ = form;
  mode_ = Mode::kHolding;
  if (form == Form::kJsonString ? type_.admits_string() : form == Form::kBareText && !type_.may_convert("")) {
    begin_string();
  }
}

void ArgumentWriter::add(std::string_view text) {
  // Whole characters one by one, so that the choice does not depend on how the text is cut.
  while (mode_ == Mode::kHolding && form_ != Form::kOtherJson && held_.size() < kTellingBytes && !text.empty()) {
    const size_t bytes = character_at(text, 0).bytes;
    held_ += text.substr(0, bytes);
    text.remove_prefix(bytes);
    if (!type_.may_convert(held_)) begin_string();
  }
  if (mode_ == Mode::kHolding) held_ += text;
  if (mode_ == Mode::kStreaming) append_escaped(output_, text);
}

void ArgumentWriter::end_value() {
  if (mode_ == Mode::kHolding) {
    if (form_ == Form::kOtherJson) held_ = std::string(trim(held_));
    const std::optional<std::string> json = form_ == Form::kOtherJson ? mend_json(held_) : type_.convert(held_);
    if (json && !(form_ == Form::kOtherJson && type_.wants_quotes(*json))) {
      output_ += *json;
    } else {
      begin_string();
    }
  }
  if (mode_ == Mode::kStreaming) output_ += '"';
  held_.clear();
  mode_ = Mode::kIdle;
}

void ArgumentWriter::close() {
  end_value();
  output_ += names_.empty() ? "{}" : "}";
}

void ArgumentWriter::abandon() {
  if (mode_ == Mode::kHolding) begin_string();
  // Clients read empty arguments as a whole call without any.
  if (names_.empty()) output_ += '{';
}

void ArgumentWriter::begin_string() {
  output_ += '"';
  append_escaped(output_, held_);
  held_.clear();
  mode_ = Mode::kStreaming;
}

}  // namespace sluice
