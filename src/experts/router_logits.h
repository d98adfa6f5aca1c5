#pragma once

#include <span>

namespace sluice {

// A router's logits for some tokens, where the host can read them.
struct RouterLogits {
  const float* values = nullptr;
  int count = 0;
  int experts = 0;
  int stride = 0;

  std::span<const float> row(int index) const { return {values + index * stride, values + index * stride + experts}; }
};

}  // namespace sluice
