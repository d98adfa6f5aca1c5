#pragma once

#include "text/jinja/syntax.h"

namespace sluice::jinja {

// `variables` maps names to values. Errors other than a Refusal begin with "line N: ".
Text render(const Block& program, Items variables);

}  // namespace sluice::jinja
