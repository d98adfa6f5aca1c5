#pragma once

#include "text/grammar/schema_reader.h"

namespace sluice::grammar {

// A grammar cannot rule a branch out, so oneOf is enforced only where nothing written for one branch fits another.
// Throws Error unless that is evident for each branch that `written` took.
void check_branches_differ(const Alternative& written, SchemaReader& reader, Budget& budget);

}  // namespace sluice::grammar
