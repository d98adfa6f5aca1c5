#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "backend/device.h"

namespace sluice {

// Brings rows that the host makes into a device's memory, many at a time. Rows are filled in order.
class RowWriter {
 public:
  explicit RowWriter(Device& device) : device_(device), staging_(kMiB / sizeof(float)) {}

  void write(Rows target, FunctionRef<void(int row, float* out)> fill) {
    write_batches(target, [&](int first, int count, float* out) {
      for (int i = 0; i < count; ++i) fill(first + i, out + i * target.stride);
    });
  }

  // `out` has the target's stride.
  void write_batches(Rows target, FunctionRef<void(int first, int count, float* out)> fill) {
    if (std::cmp_less(staging_.size(), target.stride)) staging_.resize(target.stride);
    const int step = static_cast<int>(staging_.size()) / std::max(1, target.stride);
    for (int first = 0; first < target.count; first += step) {
      const int count = std::min(step, target.count - first);
      fill(first, count, staging_.data());
      device_.write(target.row(first), std::as_bytes(std::span(staging_).first(count * target.stride)));
    }
  }

 private:
  Device& device_;
  std::vector<float> staging_;
};

}  // namespace sluice
