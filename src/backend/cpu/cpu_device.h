#pragma once

#include "backend/registry.h"

namespace sluice {

// Rows that attend together, and so share the pages that they bring into the cache.
constexpr int kCpuAttentionRows = 16;

std::unique_ptr<Device> open_cpu(const DeviceSettings& settings);

}  // namespace sluice
