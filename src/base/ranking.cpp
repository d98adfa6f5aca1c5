#include "base/ranking.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace sluice {
namespace {

constexpr size_t kStretch = 32;
constexpr size_t kMostForHeap = 128;

// An object, so that the algorithms inline it.
constexpr auto kRanksHigher = [](Ranked a, Ranked b) {
  return a.value > b.value || (a.value == b.value && a.id < b.id);
};

// Free of branches, so that it vectorises.
bool any_above(const float* values, float threshold) {
  int above = 0;
  for (size_t i = 0; i < kStretch; ++i) above |= values[i] > threshold;
  return above != 0;
}

// The values above a bound that a sample suggests. They are seldom fewer than `count`, and not many more.
std::vector<Ranked> preselect(std::span<const float> values, size_t count) {
  constexpr size_t kSampleStep = 61;
  std::vector<float> sample;
  for (size_t i = 0; i < values.size(); i += kSampleStep) {
    if (!std::isnan(values[i])) sample.push_back(values[i]);
  }
  const size_t rank = 5 * count / 4 / kSampleStep + 8;
  std::vector<Ranked> above;
  if (rank >= sample.size()) return above;
  std::ranges::nth_element(sample, sample.begin() + static_cast<ptrdiff_t>(rank), std::greater());
  for (size_t first = 0; first < values.size(); first += kStretch) {
    const size_t end = std::min(first + kStretch, values.size());
    if (end - first == kStretch && !any_above(&values[first], sample[rank])) continue;
    for (size_t i = first; i < end; ++i) {
      if (values[i] > sample[rank]) above.push_back({static_cast<int32_t>(i), values[i]});
    }
  }
  return above;
}

}  // namespace

std::vector<Ranked> find_largest(std::span<const float> values, size_t count) {
  if (count == 0) return {};
  // A large heap changes too often.
  if (count > kMostForHeap) {
    if (std::vector<Ranked> above = preselect(values, count); above.size() >= count) {
      std::ranges::sort(above, kRanksHigher);
      above.resize(count);
      return above;
    }
  }
  std::vector<Ranked> heap;
  heap.reserve(std::min(count, values.size()));
  size_t i = 0;
  for (; i < values.size() && heap.size() < count; ++i) {
    if (!std::isnan(values[i])) heap.push_back({static_cast<int32_t>(i), values[i]});
  }
  std::ranges::make_heap(heap, kRanksHigher);
  while (i < values.size()) {
    const size_t end = std::min(i + kStretch, values.size());
    if (end - i == kStretch && !any_above(&values[i], heap.front().value)) i = end;
    for (; i < end; ++i) {
      if (!(values[i] > heap.front().value)) continue;
      std::ranges::pop_heap(heap, kRanksHigher);
      heap.back() = {static_cast<int32_t>(i), values[i]};
      std::ranges::push_heap(heap, kRanksHigher);
    }
  }
  std::ranges::sort(heap, kRanksHigher);
  return heap;
}

}  // namespace sluice
