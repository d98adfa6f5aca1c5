#pragma once

// JSON as models write it: in pieces, and not always by the rules.

#include <optional>
#include <string>
#include <string_view>

namespace sluice {

// Appends valid UTF-8 as the inside of a JSON string.
void append_escaped(std::string& json, std::string_view text);

// Appends what the escape at the start of `text` stands for, and returns its length. An unknown escape keeps its
// backslash. Returns 0 if more text is needed, which is never so when `is_last`.
size_t read_escape(std::string_view text, bool is_last, std::string& out);
// The text that the inside of a JSON string stands for.
std::string unescape_json(std::string_view inside);

// Valid JSON for a value that may have Python's quotes and constants, raw line breaks in strings or trailing commas.
// Nothing if it is still invalid, or too deep to be an argument.
std::optional<std::string> mend_json(std::string_view text);

// Finds the end of one value without checking it.
class ValueScanner {
 public:
  // How many bytes of `text` belong to the value.
  size_t scan(std::string_view text);
  bool ended() const { return ended_; }

 private:
  size_t depth_ = 0;
  char quote_ = 0;
  bool escaped_ = false;
  bool ended_ = false;
};

}  // namespace sluice
