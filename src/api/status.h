#pragma once

#include "service/service.h"

namespace sluice::api {

// All of /status that is not about HTTP.
Json service_status_json(const Service& service);
// While no model is loaded.
Json idle_status_json(uint64_t budget_bytes);

}  // namespace sluice::api
