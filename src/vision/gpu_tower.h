#pragma once

// The vision tower's forward pass on a back end that has TowerOperations. It uploads half a block's weights at a time.

#include <optional>
#include <span>

#include "backend/backend.h"
#include "vision/patches.h"

namespace sluice::vision {

// Of the GPU's memory, for an image of this size.
size_t gpu_tower_bytes(const Backend& backend, const ModelSource& source, Size size);

struct GpuTowerMemory {
  std::byte* device;
  std::byte* host;  // As much as the CPU's tower would need.
};

// One embedding for each cell, row after row, in the host's memory. Nothing if it was cancelled.
std::optional<std::span<const float>> run_gpu_tower(Backend& backend, const ModelSource& source,
                                                    const TowerInput& image, GpuTowerMemory memory,
                                                    FunctionRef<bool()> is_cancelled);

}  // namespace sluice::vision
