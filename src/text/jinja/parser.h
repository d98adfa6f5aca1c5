#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace sluice::jinja {

// `source` must be valid UTF-8. Errors begin with "line N: ".
Block parse(std::string_view source);

}  // namespace sluice::jinja
