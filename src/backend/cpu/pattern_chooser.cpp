#include "backend/cpu/pattern_chooser.h"

#include <bit>

#include "base/sizes.h"

namespace sluice::cpu {
namespace {

// A smaller product's time is mostly that of handing it out.
constexpr size_t kLeastBytes = kMiB;

}  // namespace

void PatternChooser::record(size_t bytes, double seconds) {
  static_assert(std::size(kReadPatterns) == 2);
  if (trials_ == 2 * kTrialsEach || bytes < kLeastBytes) return;
  // A stall would swamp a sum of times, and a median jumps between matrices of unequal speed.
  summed_speeds_[current_] += static_cast<double>(bytes) / seconds;
  // Plain turns would give each pattern the same matrices of every layer.
  current_ = std::popcount(++trials_) % 2;
  if (trials_ == 2 * kTrialsEach) current_ = summed_speeds_[1] > summed_speeds_[0] ? 1 : 0;
}

}  // namespace sluice::cpu
