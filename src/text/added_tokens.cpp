#include "text/added_tokens.h"

#include <algorithm>

#include "text/unicode.h"
#include "text/unicode_versions.h"

namespace sluice {
namespace {

bool touches_word(std::string_view text, ByteRange match) {
  return (match.begin > 0 && is_word_character(regex_stand_in(character_before(text, match.begin).code))) ||
         (match.end < text.size() && is_word_character(regex_stand_in(character_at(text, match.end).code)));
}

// Widens the match over the white space that its token takes. Text before `done` is already taken.
ByteRange with_white_space(std::string_view text, ByteRange match, const AddedToken& token, size_t done) {
  while (token.lstrip && match.begin > done && is_white_space(character_before(text, match.begin).code)) {
    match.begin -= character_before(text, match.begin).bytes;
  }
  if (token.rstrip) match.end = std::max(match.end, done);
  while (token.rstrip && match.end < text.size() && is_white_space(character_at(text, match.end).code)) {
    match.end += character_at(text, match.end).bytes;
  }
  return match;
}

}  // namespace

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::sort(tokens_.begin(), tokens_.end(), [](const auto& a, const auto& b) { return a.content < b.content; });
  for (const AddedToken& token : tokens_) begins_token_[static_cast<unsigned char>(token.content[0])] = true;
}

const AddedToken* AddedTokenMatcher::longest_prefix_of(std::string_view text) const {
  // The last token that sorts no later than the text is the answer, or else shares a prefix that contains the answer.
  while (true) {
    const auto after = std::partition_point(tokens_.begin(), tokens_.end(),
                                            [&](const AddedToken& token) { return token.content <= text; });
    if (after == tokens_.begin()) return nullptr;
    const AddedToken& token = *(after - 1);
    if (text.starts_with(token.content)) return &token;
    const auto shared_end = std::mismatch(text.begin(), text.end(), token.content.begin(), token.content.end()).first;
    text = text.substr(0, shared_end - text.begin());
  }
}

void AddedTokenMatcher::split(std::string_view text, const Filter& accept,
                              const std::function<void(ByteRange)>& on_text, std::vector<int32_t>& ids) const {
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token =
        begins_token_[static_cast<unsigned char>(text[at])] ? longest_prefix_of(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    ByteRange match{at, at + token->content.size()};
    at = match.end;
    if (!accept(*token, match) || (token->single_word && touches_word(text, match))) continue;
    match = with_white_space(text, match, *token, done);
    if (match.begin > done) on_text({done, match.begin});
    ids.push_back(token->id);
    done = match.end;
  }
  if (done < text.size()) on_text({done, text.size()});
}

}  // namespace sluice
