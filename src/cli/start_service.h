#pragma once

#include <memory>

#include "cli/arguments.h"
#include "service/service.h"

namespace sluice::cli {

// Pulls the model if need be, prints the plan to standard error and loads it. The memory budget leaves
// `reserved_bytes` to the caller. Sampling options become the defaults of every request.
std::unique_ptr<Service> start_service(const Arguments& arguments, size_t reserved_bytes, size_t image_file_bytes = 0);

}  // namespace sluice::cli
