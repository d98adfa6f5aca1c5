#pragma once

// Text on its way to a terminal.

#include <cstdio>
#include <string>
#include <string_view>

namespace sluice::cli {

constexpr std::string_view kBold = "\033[1m", kDim = "\033[2m", kItalic = "\033[3m", kUnderline = "\033[4m",
                           kStruck = "\033[9m", kCyan = "\033[36m";

// False in a pipe, on a dumb terminal and under NO_COLOR.
bool takes_styles(std::FILE* stream);
// Ends with a reset, so that the terminal is never left in a style.
std::string styled(std::string_view style, std::string_view text);

// Valid UTF-8 that cannot steer a terminal: control characters other than newline and tab become visible signs, and
// carriage returns go. Text may be cut between any two characters.
std::string harmless(std::string_view text);
// Whether a reader could miss a character: controls, marks of direction, spaces without width and the like.
bool has_hidden_characters(std::string_view text);

// In columns, not counting styles.
int screen_width(std::string_view text);
// Harmless, on one line, and at most `columns` wide.
std::string excerpt(std::string_view text, int columns);

// To standard error. A failure to write there is no reason to stop.
void write_aside(std::string_view text);
// A line of harmless text to standard error: dimmed, or marked as a problem.
void tell(std::string_view text);
void warn(std::string_view text);

}  // namespace sluice::cli
