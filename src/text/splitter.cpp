#include "text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <string>

#include "base/error.h"
#include "text/unicode.h"
#include "text/unicode_versions.h"

namespace sluice {
namespace {

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

void check_common_syntax(std::string_view pattern) {
  constexpr std::string_view kCommonEscapes = "sSdDpPrntfxAz";
  bool in_class = false;
  for (size_t at = 0; at + 1 < pattern.size(); ++at) {
    const std::string_view pair = pattern.substr(at, 2);
    bool differs = false;
    if (pair[0] == '\\') {
      differs = std::isalnum(static_cast<unsigned char>(pair[1])) && kCommonEscapes.find(pair[1]) == pair.npos;
      const bool has_braces = std::isalpha(static_cast<unsigned char>(pair[1])) && pattern.substr(at + 2, 1) == "{";
      at = has_braces ? std::min(pattern.find('}', at), pattern.size()) : at + 1;
    } else if (in_class) {
      differs = pair[0] == '[' || pair == "&&";
      in_class = pair[0] != ']';
    } else {
      differs = pair == "}+" || pair == "{," || pattern.substr(at, 3) == "(?m";
      in_class = pair[0] == '[';
    }
    if (differs) fail("the split pattern uses '{}', which is not supported", pair);
  }
}

// `text` with each character replaced by its stand-in, or nothing if that changes none.
std::string with_stand_ins(std::string_view text) {
  std::string changed;
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    const char32_t stand_in = character.bytes == 1 ? character.code : regex_stand_in(character.code);
    if (stand_in != character.code) {
      changed += text.substr(changed.size(), at - changed.size());
      append_utf8(changed, stand_in);
    }
    at += character.bytes;
  }
  if (!changed.empty()) changed += text.substr(changed.size());
  return changed;
}

}  // namespace

Splitter::Splitter(std::string_view pattern, Keep keep) : keep_(keep) {
  check_common_syntax(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) fail("the split pattern is invalid at byte {}: {}", offset, describe(error));
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) fail("a split pattern that can match empty text is not supported");
  // Where the system forbids executable memory this fails, and pcre2_match interprets the pattern.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void Splitter::split(std::string_view text, const std::function<void(std::string_view)>& on_part) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !context) throw std::bad_alloc();
  // Backtracking once over a long run of spaces must not count as a runaway match.
  pcre2_set_match_limit(context.get(), std::min<size_t>(10'000'000 + 8 * text.size(), UINT32_MAX));

  const std::string changed = with_stand_ins(text);
  const auto* subject = reinterpret_cast<PCRE2_SPTR>(changed.empty() ? text.data() : changed.data());
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
  size_t at = 0;
  while (at < text.size()) {
    const int result =
        pcre2_match(code_.get(), subject, text.size(), at, PCRE2_NO_UTF_CHECK, match.get(), context.get());
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) fail("the tokenizer's split pattern failed on this text: {}", describe(result));
    if (found[0] > at && keep_ != Keep::kMatches) on_part(text.substr(at, found[0] - at));
    if (keep_ != Keep::kGaps) on_part(text.substr(found[0], found[1] - found[0]));
    at = found[1];
  }
  if (at < text.size() && keep_ != Keep::kMatches) on_part(text.substr(at));
}

}  // namespace sluice
