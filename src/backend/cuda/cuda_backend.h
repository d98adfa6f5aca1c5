#pragma once

#include <memory>

#include "backend/backend.h"

namespace sluice {

// Whether this build has CUDA and the machine an NVIDIA driver.
bool has_cuda_driver();

// Fails with the reason if there is no GPU that it can use.
std::unique_ptr<Backend> make_cuda_backend();

}  // namespace sluice
