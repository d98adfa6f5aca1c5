#pragma once

// Most tokens are made of plain characters, which mean nothing to JSON or to tags. Inside a string such tokens can
// be judged all at once, by their length.

#include <array>

namespace sluice::grammar {

constexpr char32_t kLastCharacter = 0x10FFFF;

struct CharacterRange {
  char32_t first;
  char32_t last;
};

// All but controls, quote, angle brackets, backslash, the line separators that a pattern's dot omits, and surrogates.
constexpr std::array<CharacterRange, 7> kPlainCharacters{
    {{' ', '!'}, {'#', ';'}, {'=', '='}, {'?', '['}, {']', 0x2027}, {0x202A, 0xD7FF}, {0xE000, kLastCharacter}}};

// No token has more bytes, so a run of this many characters is as good as endless.
constexpr int kLongestRun = 255;
// Nearly all tokens have at most this many characters.
constexpr int kShortRun = 16;

}  // namespace sluice::grammar
