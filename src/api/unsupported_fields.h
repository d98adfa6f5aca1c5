#pragma once

#include "api/field.h"

namespace sluice::api {

// Those of the fields that the caller acts on.
using FieldNames = std::initializer_list<std::string_view>;

// Refuses the members of `object` that would change the answer on another server, and that Sluice does not act on. A
// value that asks for nothing is accepted, since many clients send every setting that they have.
void refuse_unsupported_fields(const Field& object, FieldNames taken = {});

}  // namespace sluice::api
