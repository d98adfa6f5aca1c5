#pragma once

// The kernels' arguments, for C++.

#include <cstdint>

#include "backend/data_layout.h"
#include "formats/layout/specs.h"

namespace sluice::vulkan {

// Of a byte, as kernels see it.
using Address = uint64_t;

#include "backend/vulkan/shaders/arguments.h"

// The shaders have these numbers written out.
static_assert(kPanelRows == 16 && kUnitColumns == 32 && kMaxHeadSize == 256);
static_assert(kPagePositions == 64 && kIndexRingRows == 32 && index_ring_width(1) == 2);
static_assert(kStateColumns == kPanelRows && kKeyGroupColumns == 32);
static_assert(static_cast<int>(Scheme::kQ3K) == 6 && static_cast<int>(Scheme::kIq3S) == 18);
static_assert(static_cast<int>(FloatType::kF32) == 0 && static_cast<int>(FloatType::kF16) == 1);

}  // namespace sluice::vulkan
