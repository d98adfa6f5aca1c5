#pragma once

#include <string>
#include <string_view>

namespace sluice::grammar {

// A pattern whose matches all have a JSON Schema `format`, or "" for a format that is only a hint. Throws Error for
// any other.
std::string pattern_of_format(std::string_view format);

}  // namespace sluice::grammar
