#pragma once

#include <algorithm>

#include "base/error.h"
#include "text/jinja/lexer.h"

namespace sluice::jinja {

// The parsers' place in the tokens. It never moves past the last one.
class TokenReader {
 public:
  explicit TokenReader(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  const Token& next() { return tokens_[at_ + 1 < tokens_.size() ? at_++ : at_]; }
  int line() const { return peek().line; }

  // Whether that token is this name or symbol.
  bool sees(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::kName || token.kind == Token::kSymbol) && token.text == word;
  }

  bool take(std::string_view word) {
    if (!sees(word)) return false;
    next();
    return true;
  }

  void expect(std::string_view word) {
    if (!take(word)) fail_expected(fmt::format("'{}'", word));
  }

  const Token& expect(Token::Kind kind, std::string_view description) {
    if (peek().kind != kind) fail_expected(description);
    return next();
  }

  [[noreturn]] void fail_expected(std::string_view description) const {
    if (peek().kind == Token::kEnd) fail("expected {}, found the end of the template", description);
    fail("expected {}, found '{:.40}'", description, peek().text);
  }

  // Whether `name` is among the tokens read since `position`.
  bool read_since(size_t position, std::string_view name) const {
    return std::any_of(tokens_.data() + position, tokens_.data() + at_,
                       [&](const Token& token) { return token.kind == Token::kName && token.text == name; });
  }
  size_t position() const { return at_; }

 private:
  std::vector<Token> tokens_;
  size_t at_ = 0;
};

}  // namespace sluice::jinja
