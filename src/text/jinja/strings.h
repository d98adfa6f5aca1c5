#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

// Python's string algorithms on UTF-8. Each is linear in its input and keeps track of which bytes are quoted.

namespace sluice::jinja {

enum class Side : uint8_t { kLeft, kRight, kBoth };
enum class Case : uint8_t { kLower, kUpper, kCapitalized, kTitle, kJinjaTitle };

// As str.isspace, which also counts the separators U+001C to U+001F.
bool is_space(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);

size_t count_characters(std::string_view text);
// The offset of a character by its number, or the size of the text if it has too few.
size_t offset_of_character(std::string_view text, size_t number);
// The offset of the first match from `start` on, or of the last one; npos if there is none.
size_t find_first(std::string_view text, std::string_view needle, size_t start = 0);
size_t find_last(std::string_view text, std::string_view needle);

// What is left without white space, or without the given characters unless they are none.
ByteRange strip_range(std::string_view text, Side side, const Value& characters = Value::none());
// A separator of none splits at runs of white space. A negative count means no limit.
Items split(const Text& text, const Value& separator, int64_t max_splits, Side from);
Items split_lines(const Text& text, bool keep_ends);
Items characters_of(const Text& text);
Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t max_count);
Text change_case(const Text& text, Case to);
Text escape_html(const Text& text);
Text repeat(const Text& text, int64_t count);

}  // namespace sluice::jinja
