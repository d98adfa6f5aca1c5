#pragma once

#include <cstddef>

namespace sluice {

// The bytes [begin, end) of some text.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

}  // namespace sluice
