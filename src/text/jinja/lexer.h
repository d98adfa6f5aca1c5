#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sluice::jinja {

struct Token {
  enum Kind : uint8_t {
    kData,
    kPrintBegin,
    kPrintEnd,
    kTagBegin,
    kTagEnd,
    kName,
    kString,
    kInteger,
    kFloat,
    kSymbol,
    kEnd
  };

  Kind kind;
  int line;
  std::string text;  // Strings are unescaped, and numbers have no underscores.
};

// Applies white-space control as Jinja does with trim_blocks and lstrip_blocks. The last token is kEnd.
// Errors begin with "line N: ".
std::vector<Token> tokenize(std::string_view source);

}  // namespace sluice::jinja
