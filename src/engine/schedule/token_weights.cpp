#include "engine/schedule/token_weights.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/cpu/kernels.h"
#include "base/os/system.h"
#include "base/sizes.h"

namespace sluice {
namespace {

const cpu::Kernels& best_kernels() {
  static const cpu::Kernels& kernels = *cpu::supported_kernels(environment("SLUICE_ISA")).front();
  return kernels;
}

}  // namespace

double TokenWeights::weigh(std::span<const float> logits, float peak, float temperature, float least) {
  constexpr float kAny = std::numeric_limits<float>::min();
  const float factor = std::min(1 / temperature, std::numeric_limits<float>::max());
  weights_.resize(logits.size());
  blocks_.resize(divide_up(logits.size(), kBlockTokens));
  least_ = std::max(least, kAny);
  ties_end_ = static_cast<int32_t>(logits.size());
  double all = 0;
  for (int block = 0; block < std::ssize(blocks_); ++block) {
    const int first = block * kBlockTokens, count = block_end(block) - first;
    best_kernels().weigh_logits(&logits[first], count, peak, factor, &weights_[first]);
    blocks_[block] = tally(first, first + count, least_);
    all += least_ == kAny ? blocks_[block].weight : tally(first, first + count, kAny).weight;
  }
  return all;
}

int32_t TokenWeights::draw(double share) const {
  double left = 0;
  for (const Totals& block : blocks_) left += block.weight;
  left *= share;
  // Rounding may leave something over, which goes to the last in play.
  int chosen = 0;
  double within = 0;
  for (int block = 0; block < std::ssize(blocks_) && left >= 0; ++block) {
    if (blocks_[block].count > 0) chosen = block, within = left;
    left -= blocks_[block].weight;
  }
  int32_t token = 0;
  const float least_after_ties = least_for(ties_end_);
  for (int id = chosen * kBlockTokens, end = block_end(chosen); id < end && within >= 0; ++id) {
    if (weights_[id] >= (id < ties_end_ ? least_ : least_after_ties)) token = id, within -= weights_[id];
  }
  return token;
}

TokenWeights::Totals TokenWeights::keep_above(int32_t token) {
  least_ = weights_[token];
  ties_end_ = token;
  Totals all;
  for (int block = 0; block < std::ssize(blocks_); ++block) {
    if (blocks_[block].count == 0) continue;
    const int first = block * kBlockTokens, end = block_end(block), middle = std::clamp(token, first, end);
    const Totals before = tally(first, middle, least_), after = tally(middle, end, least_for(token));
    blocks_[block] = {before.weight + after.weight, before.count + after.count};
    all = {all.weight + blocks_[block].weight, all.count + blocks_[block].count};
  }
  return all;
}

// `known` are the heaviest so far, and no other weighs more than `bound`. The bound falls to what the missing ones
// would have to weigh on average, which settles it in a pass or two.
bool TokenWeights::heaviest_exceed(int count, double weight, Totals in_play) const {
  Totals known = in_play;
  for (float bound = least_; known.count < count && known.weight <= weight;) {
    const auto average = static_cast<float>((weight - known.weight) / (count - known.count));
    if (average >= bound) return false;
    bound = average;
    known = {};
    for (int block = 0; block < std::ssize(blocks_); ++block) {
      const Totals own = tally(block * kBlockTokens, block_end(block), std::nextafter(bound, 2.0F));
      known = {known.weight + own.weight, known.count + own.count};
    }
  }
  return true;
}

float TokenWeights::least_for(int token) const { return token < ties_end_ ? least_ : std::nextafter(least_, 2.0F); }

int TokenWeights::block_end(int block) const { return std::min<int>((block + 1) * kBlockTokens, weights_.size()); }

TokenWeights::Totals TokenWeights::tally(int first, int end, float least) const {
  if (first == end) return {};
  const cpu::Tally own = best_kernels().tally_from(&weights_[first], end - first, least);
  return {own.sum, own.count};
}

}  // namespace sluice
