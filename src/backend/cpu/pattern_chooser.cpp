#include "backend/cpu/pattern_chooser.h"

#include <algorithm>
#include <bit>

#include "base/sizes.h"

namespace sluice::cpu {
namespace {

// A smaller product's time is mostly that of handing it out.
constexpr size_t kLeastBytes = kMiB;

double median(std::vector<double>& values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

void PatternChooser::record(size_t bytes, double seconds) {
  static_assert(std::size(kReadPatterns) == 2);
  if (trials_ == 2 * kTrialsEach || bytes < kLeastBytes) return;
  speeds_[current_].push_back(static_cast<double>(bytes) / seconds);
  // Plain turns would give each pattern the same matrices of every layer.
  current_ = std::popcount(++trials_) % 2;
  if (trials_ == 2 * kTrialsEach) current_ = median(speeds_[1]) > median(speeds_[0]) ? 1 : 0;
}

}  // namespace sluice::cpu
