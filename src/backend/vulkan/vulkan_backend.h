#pragma once

#include "backend/registry.h"

namespace sluice {

// A build without Vulkan has it too, to say how to get it.
extern const Backend kVulkanBackend;

}  // namespace sluice
