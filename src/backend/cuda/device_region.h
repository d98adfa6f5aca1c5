#pragma once

#include <memory>

#include "backend/cuda/queue.h"
#include "base/region.h"

namespace sluice::cuda {

constexpr size_t kRegionGranule = 8 * kMiB;

// A region of the current GPU's memory. Before it gives memory up, it waits for `stream`.
std::unique_ptr<Region> make_device_region(size_t max_bytes, int device, cudaStream_t stream);

}  // namespace sluice::cuda
