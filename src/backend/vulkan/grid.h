#pragma once

#include <algorithm>

#include "backend/vulkan/kernel_arguments.h"
#include "base/sizes.h"

namespace sluice::vulkan {

// Workgroups, and a bound on the multiplications that they do together.
struct Grid {
  int x = 1;
  int y = 1;
  int z = 1;
  double work = 0;

  // For the kernels that give each thread one column.
  static Grid columns(int width, int rows = 1) { return {divide_up(width, kColumnThreads), rows}; }

  double row_work() const { return std::max(1.0, work / y); }

  // How much of y one submission takes. A few long workgroups would leave most of a GPU idle, and more of them take
  // hardly longer, so those may go some way past `most_work`.
  int rows_within(double most_work) const {
    constexpr double kBusyWorkgroups = 32, kMostExcess = 4;
    const double rows = most_work / row_work();
    return static_cast<int>(std::clamp<double>(std::clamp(kBusyWorkgroups / x / z, rows, kMostExcess * rows), 1, y));
  }
};

}  // namespace sluice::vulkan
