#pragma once

#include "api/field.h"
#include "service/request.h"

namespace sluice::api {

// The body of llama.cpp's /infill.
TextRequest read_infill_request(const Field& body);

}  // namespace sluice::api
