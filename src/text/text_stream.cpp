#include "text/text_stream.h"

#include <algorithm>

#include "text/unicode.h"

namespace sluice {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

}  // namespace

TextStream::StopMatcher::StopMatcher(std::string stop_string) : text(std::move(stop_string)), fallback(text.size()) {
  for (size_t i = 1; i < text.size(); ++i) fallback[i] = advance(fallback[i - 1], text[i]);
}

size_t TextStream::StopMatcher::advance(size_t length, char byte) const {
  while (length > 0 && text[length] != byte) length = fallback[length - 1];
  return text[length] == byte ? length + 1 : 0;
}

TextStream::TextStream(std::vector<std::string> stop_strings) {
  for (std::string& stop : stop_strings) {
    check_utf8(stop, "a stop string");
    if (!stop.empty()) stops_.emplace_back(std::move(stop));
  }
}

std::string TextStream::push(std::string_view bytes) {
  if (stopped()) return {};
  incomplete_ += bytes;
  size_t at = 0;
  while (at < incomplete_.size() && !stopped()) {
    const Character character = character_at(incomplete_, at);
    if (character.state == Character::kCutShort) break;
    accept(character.state == Character::kValid ? std::string_view(incomplete_).substr(at, character.bytes)
                                                : kReplacement);
    at += character.bytes;
  }
  incomplete_.erase(0, at);
  size_t keep_bytes = 0;
  for (const StopMatcher& stop : stops_) keep_bytes = std::max(keep_bytes, stop.matched_bytes);
  return release(stopped() ? 0 : keep_bytes);
}

std::string TextStream::finish() {
  if (!stopped() && !incomplete_.empty()) accept(kReplacement);
  incomplete_.clear();
  for (StopMatcher& stop : stops_) stop.matched_bytes = 0;
  return release(0);
}

std::string_view TextStream::stop_string() const { return matched_ ? stops_[*matched_].text : std::string_view(); }

void TextStream::accept(std::string_view character) {
  held_ += character;
  for (size_t i = 0; i < stops_.size(); ++i) {
    StopMatcher& stop = stops_[i];
    // Both sides are valid UTF-8, so a match can only be completed by a character's last byte.
    for (const char byte : character) stop.matched_bytes = stop.advance(stop.matched_bytes, byte);
    if (stop.matched_bytes == stop.text.size() && stop.text.size() > stop_string().size()) matched_ = i;
  }
  held_.resize(held_.size() - stop_string().size());
}

std::string TextStream::release(size_t keep_bytes) {
  std::string shown = held_.substr(0, held_.size() - keep_bytes);
  held_.erase(0, shown.size());
  return shown;
}

}  // namespace sluice
