#include "base/ranking.h"

#include <algorithm>
#include <cmath>

namespace sluice {
namespace {

constexpr size_t kStretch = 32;

bool ranks_higher(Ranked a, Ranked b) { return a.value > b.value || (a.value == b.value && a.id < b.id); }

// Free of branches, so that it vectorises.
bool any_above(const float* values, float threshold) {
  int above = 0;
  for (size_t i = 0; i < kStretch; ++i) above |= values[i] > threshold;
  return above != 0;
}

}  // namespace

std::vector<Ranked> find_largest(std::span<const float> values, size_t count) {
  std::vector<Ranked> heap;
  if (count == 0) return heap;
  heap.reserve(std::min(count, values.size()));
  size_t i = 0;
  for (; i < values.size() && heap.size() < count; ++i) {
    if (!std::isnan(values[i])) heap.push_back({static_cast<int32_t>(i), values[i]});
  }
  std::ranges::make_heap(heap, ranks_higher);
  while (i < values.size()) {
    const size_t end = std::min(i + kStretch, values.size());
    if (end - i == kStretch && !any_above(&values[i], heap.front().value)) i = end;
    for (; i < end; ++i) {
      if (!(values[i] > heap.front().value)) continue;
      std::ranges::pop_heap(heap, ranks_higher);
      heap.back() = {static_cast<int32_t>(i), values[i]};
      std::ranges::push_heap(heap, ranks_higher);
    }
  }
  std::ranges::sort(heap, ranks_higher);
  return heap;
}

}  // namespace sluice
