#include "text/word_piece.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <span>

#include "base/error.h"
#include "text/unicode.h"
#include "text/unicode_versions.h"

namespace sluice {
namespace word_piece {
namespace {

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

bool is_dropped(char32_t code) {
  if (code < 0x80) return (code < ' ' && code != '\t' && code != '\n' && code != '\r') || code == 0x7F;
  return code == kReplacementCode || category_of(code) >= UTF8PROC_CATEGORY_CC;
}

// The ideographs, with the ranges of the tokenizers library.
bool is_chinese(char32_t code) {
  constexpr std::array<std::pair<char32_t, char32_t>, 7> kRanges{{{0x3400, 0x4DBF},
                                                                  {0x4E00, 0x9FFF},
                                                                  {0xF900, 0xFAFF},
                                                                  {0x20000, 0x2A6DF},
                                                                  {0x2A700, 0x2B81F},
                                                                  {0x2B920, 0x2CEAF},
                                                                  {0x2F800, 0x2FA1F}}};
  return std::ranges::any_of(kRanges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

// In ASCII, symbols such as $ and + count too.
bool is_punctuation(char32_t code) {
  if (code < 0x80) return code > ' ' && code < 0x7F && !std::isalnum(static_cast<int>(code));
  return category_of(code) >= UTF8PROC_CATEGORY_PC && category_of(code) <= UTF8PROC_CATEGORY_PO;
}

void append_in_lower_case(std::string& text, char32_t code) {
  constexpr char32_t kDottedCapitalI = 0x130, kDotAbove = 0x307;
  append_utf8(text, utf8proc_tolower(static_cast<int32_t>(code)));
  if (code == kDottedCapitalI) append_utf8(text, kDotAbove);
}

}  // namespace
}  // namespace word_piece

WordPiece::WordPiece(WordPieceSpec spec, const BpeSpec& vocabulary) : spec_(std::move(spec)) {
  std::vector<std::string_view> by_id;
  for (size_t i = 0; i < vocabulary.ids.size(); ++i) {
    const int32_t id = ids_[std::string(vocabulary.pieces[i])] = vocabulary.ids[i];
    if (id >= std::ssize(by_id)) by_id.resize(id + 1);
    by_id[id] = vocabulary.pieces[i];
  }
  for (const std::string_view spelled : by_id) {
    const bool continues = spelled.empty() || spelled.starts_with(spec_.continuation);
    pieces_.push_back(continues ? std::string(spelled.substr(std::min(spelled.size(), spec_.continuation.size())))
                                : std::string(1, ' ').append(spelled));
  }
  if (!ids_.contains(spec_.unknown)) fail("the vocabulary lacks its unknown token '{:.40}'", spec_.unknown);
  unknown_id_ = ids_[spec_.unknown];
}

std::string WordPiece::normalize(std::string_view text) const {
  using namespace word_piece;
  const bool strips_accents = spec_.strips_accents.value_or(spec_.lowercases);
  std::string result;
  result.reserve(text.size());
  const auto append = [&](char32_t code) {
    spec_.lowercases ? append_in_lower_case(result, code) : append_utf8(result, code);
  };
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    const char32_t code = character.code;
    at += character.bytes;
    if (spec_.cleans && is_dropped(code)) continue;
    const bool stands_alone = code >= 0x80 && spec_.isolates_chinese && is_chinese(code);
    if (stands_alone) result += ' ';
    if (spec_.cleans && is_white_space(code)) {
      result += ' ';
    } else if (code < 0x80 || !strips_accents || is_unknown_to_reference_nfc(code)) {
      append(code);
    } else {
      std::array<int32_t, 8> parts{};  // A canonical decomposition has at most 4.
      const auto count =
          utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
      for (const int32_t part : std::span(parts).first(count)) {
        if (category_of(part) != UTF8PROC_CATEGORY_MN) append(part);
      }
    }
    if (stands_alone) result += ' ';
  }
  return result;
}

void WordPiece::encode(std::string_view text, std::vector<int32_t>& ids) const {
  size_t word = 0;
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    const bool is_punctuation = word_piece::is_punctuation(character.code);
    if (is_punctuation || is_white_space(character.code)) {
      encode_word(text.substr(word, at - word), ids);
      if (is_punctuation) encode_word(text.substr(at, character.bytes), ids);
      word = at + character.bytes;
    }
    at += character.bytes;
  }
  encode_word(text.substr(word), ids);
}

// If any part of a word is unknown, all of it is.
void WordPiece::encode_word(std::string_view word, std::vector<int32_t>& ids) const {
  if (count_characters(word) > spec_.max_word_characters) return ids.push_back(unknown_id_);
  const size_t earlier = ids.size();
  std::string candidate;
  for (size_t start = 0; start < word.size();) {
    const size_t mark = start == 0 ? 0 : spec_.continuation.size();
    candidate.assign(spec_.continuation, 0, mark).append(word.substr(start));
    while (candidate.size() > mark && !ids_.contains(candidate))
      candidate.resize(candidate.size() - character_before(candidate, candidate.size()).bytes);
    if (candidate.size() == mark) {
      ids.resize(earlier);
      return ids.push_back(unknown_id_);
    }
    ids.push_back(ids_.at(candidate));
    start += candidate.size() - mark;
  }
}

}  // namespace sluice
