#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/operands.h"
#include "base/sizes.h"

namespace sluice {

// Hands out successive pieces of a stretch of memory. Run without a base, it measures what a layout needs.
class Arena {
 public:
  explicit Arena(std::byte* base = nullptr) : base_(base) {}

  template <class Element>
  Element* take(size_t count) {
    std::byte* piece = base_ ? base_ + used_ : nullptr;
    used_ += round_up(count * sizeof(Element), kAlignment);
    return reinterpret_cast<Element*>(piece);
  }

  Rows rows(int count, int width) {
    const int stride = round_up(width, kBlockColumns);
    return {take<float>(static_cast<size_t>(count) * stride), count, width, stride};
  }

  // Rows that feed a matrix.
  Rows input_rows(int count, int width, int block_bytes) {
    Rows result = rows(count, width);
    result.rounded_stride = result.stride / kBlockColumns * block_bytes;
    result.rounded = take<std::byte>(static_cast<size_t>(count) * result.rounded_stride);
    return result;
  }

  size_t used() const { return used_; }

 private:
  static constexpr size_t kAlignment = 256;

  std::byte* base_;
  size_t used_ = 0;
};

}  // namespace sluice
