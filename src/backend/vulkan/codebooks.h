#pragma once

#include <cstdint>
#include <vector>

#include "formats/layout/matrix.h"

namespace sluice::vulkan {

// The table through which shaders/weights.glsl turns a scheme's codes into signed bytes. Empty if it needs none.
std::vector<uint32_t> expand_codebook(Scheme scheme);

}  // namespace sluice::vulkan
