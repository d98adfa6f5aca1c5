#include "text/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/unicode.h"
#include "text/unicode_versions.h"

namespace sluice {
namespace {

// No character below this one changes, or combines with the one before it.
constexpr char32_t kFirstCombiningMark = 0x300;
// It combines with nothing, but utf8proc drops it after a Hangul syllable.
constexpr char32_t kJungseongOYae = 0x11A7;

bool is_inert(char32_t code) { return code == kJungseongOYae || is_unknown_to_reference_nfc(code); }

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc_NFC orders marks with a bubble sort, which takes minutes on a long run of them.
void order_marks(std::vector<int32_t>& codes) {
  const auto is_mark = [](int32_t code) { return combining_class(code) != 0; };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if(end, codes.end(), is_mark);
    end = std::find_if_not(begin, codes.end(), is_mark);
    if (end - begin < 2) continue;
    std::stable_sort(begin, end, [](int32_t a, int32_t b) { return combining_class(a) < combining_class(b); });
  }
}

void append_normalized(std::string_view segment, std::vector<int32_t>& codes, std::string& out) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  codes.clear();
  for (size_t at = 0; at < segment.size();) {
    const Character character = character_at(segment, at);
    std::array<int32_t, 8> parts{};  // A canonical decomposition has at most 4.
    const auto count =
        utf8proc_decompose_char(static_cast<int32_t>(character.code), parts.data(), parts.size(), kOptions, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    at += character.bytes;
  }
  order_marks(codes);
  codes.resize(utf8proc_normalize_utf32(codes.data(), static_cast<utf8proc_ssize_t>(codes.size()), kOptions));
  for (const int32_t code : codes) append_utf8(out, code);
}

}  // namespace

NfcText::NfcText(std::string_view original) {
  text_.reserve(original.size());
  std::vector<int32_t> codes;
  for (size_t begin = 0, end = 0; begin < original.size(); begin = end) {
    const Character first = character_at(original, begin);
    end = begin + first.bytes;
    const bool inert = is_inert(first.code);
    while (!inert && end < original.size()) {
      const Character next = character_at(original, end);
      if (next.code < kFirstCombiningMark || is_inert(next.code)) break;
      end += next.bytes;
    }
    const std::string_view segment = original.substr(begin, end - begin);
    if (inert || (first.code < kFirstCombiningMark && segment.size() == first.bytes)) {
      text_ += segment;
      continue;
    }
    const size_t start = text_.size();
    append_normalized(segment, codes, text_);
    if (text().substr(start) != segment) changes_.push_back({{begin, end}, {start, text_.size()}});
  }
}

size_t NfcText::original_offset(size_t offset) const {
  const auto after = std::partition_point(changes_.begin(), changes_.end(),
                                          [&](const Change& change) { return change.normalized.begin <= offset; });
  if (after == changes_.begin()) return offset;
  const auto& [original, normalized] = *(after - 1);
  if (offset >= normalized.end) return original.end + (offset - normalized.end);
  return std::min(original.begin + (offset - normalized.begin), original.end - 1);
}

}  // namespace sluice
