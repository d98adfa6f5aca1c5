#pragma once

// The vision tower's forward pass on the CPU. It reads its weights from the source as it goes, half a block at a time.

#include <optional>
#include <span>

#include "vision/patches.h"
#include "vision/tower_products.h"

namespace sluice::vision {

// For an image of this size, which is whole cells.
size_t tower_workspace_bytes(const TowerShape& shape, Size size);

// One embedding for each cell, row after row, inside `workspace`. Nothing if it was cancelled.
std::optional<std::span<const float>> run_tower(const Machine& machine, const ModelSource& source,
                                                const TowerInput& image, std::byte* workspace,
                                                FunctionRef<bool()> is_cancelled);

}  // namespace sluice::vision
