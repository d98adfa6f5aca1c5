#pragma once

#include <array>

#include "backend/cpu/kernels.h"

namespace sluice::cpu {

// Finds the read pattern that suits this processor, by timing the model's first products with each in turn.
class PatternChooser {
 public:
  static constexpr size_t kTrialsEach = 64;

  ReadPattern pattern() const { return kReadPatterns[current_]; }
  // Of a product that ran with pattern().
  void record(size_t bytes, double seconds);

 private:
  std::array<double, std::size(kReadPatterns)> summed_speeds_{};
  size_t trials_ = 0;
  size_t current_ = 0;
};

}  // namespace sluice::cpu
