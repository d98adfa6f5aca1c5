#pragma once

#include "text/jinja/builtins.h"

namespace sluice::jinja {

// Python's `format % values`.
Text format_percent(const Text& format, const Value& values);
// Python's str.format, for fields without a format specification.
Text format_braces(const Text& format, const Arguments& arguments);

}  // namespace sluice::jinja
