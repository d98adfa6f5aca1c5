#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace sluice {

struct Ranked {
  int32_t id;
  float value;
};

// The `count` largest values with their indices, largest first. Ties go to the lower index; NaNs are passed over.
std::vector<Ranked> find_largest(std::span<const float> values, size_t count);

}  // namespace sluice
