#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

namespace sluice::jinja {

// Python's str() and repr().
void append_str(Text& out, const Value& value);
void append_repr(Text& out, const Value& value);
Value to_string(const Value& value);

// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

Text to_json(const Value& value, const JsonStyle& style);

}  // namespace sluice::jinja
