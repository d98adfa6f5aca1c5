#include "engine/schedule/sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/ranking.h"
#include "engine/schedule/token_weights.h"

namespace sluice {
namespace {

// Finding up to so many of the largest logits is quicker than weighing them all.
constexpr int kFewRanks = 1024;

void require_finite(bool finite) {
  if (!finite) fail("the model's logits are not finite numbers; its weights are damaged");
}

std::vector<Ranked> rank(std::span<const float> logits, size_t count) {
  std::vector<Ranked> ranked = find_largest(logits, count);
  require_finite(!ranked.empty() && std::isfinite(ranked[0].value));
  return ranked;
}

bool has_penalties(const SamplingSettings& settings) {
  return settings.repetition_penalty != 1 || settings.presence_penalty != 0 || settings.frequency_penalty != 0;
}

}  // namespace

Sampler::Sampler(const SamplingSettings& settings, std::span<const int32_t> prompt)
    : settings_(settings), random_(settings.seed) {
  settings_.top_k = std::max(0, settings.top_k);
  if (!has_penalties(settings)) return;
  for (const int32_t token : prompt) {
    if (token < 0) continue;  // A picture's cell.
    if (settings.penalty_window) {
      count_for_penalties(token);
    } else {
      times_counted_[token] = 0;
    }
  }
}

void Sampler::count_for_penalties(int32_t token) {
  ++times_counted_[token];
  if (!settings_.penalty_window) return;
  window_.push_back(token);
  if (std::ssize(window_) <= *settings_.penalty_window) return;
  if (--times_counted_[window_.front()] == 0) times_counted_.erase(window_.front());
  window_.pop_front();
}

std::span<const float> Sampler::penalize(std::span<const float> logits) {
  if (!has_penalties(settings_) && settings_.logit_bias.empty()) return logits;
  penalized_.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : settings_.logit_bias) penalized_[token] += bias;
  for (const auto& [token, times] : times_counted_) {
    float& logit = penalized_[token];
    logit = logit > 0 ? logit / settings_.repetition_penalty : logit * settings_.repetition_penalty;
    if (times > 0) logit -= settings_.presence_penalty + settings_.frequency_penalty * static_cast<float>(times);
  }
  return penalized_;
}

// The standard's distributions differ between libraries, and a seed should mean the same everywhere.
double Sampler::draw_share() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

int32_t Sampler::draw_ranked(std::span<const float> logits) {
  std::vector<Ranked> kept = rank(logits, settings_.top_k);
  const float peak = kept[0].value;
  double total = 0;
  for (Ranked& candidate : kept) total += candidate.value = std::exp((candidate.value - peak) / settings_.temperature);
  require_finite(std::isfinite(total));
  double sum = kept[0].value;
  size_t count = 1;
  for (; count < kept.size() && (settings_.top_p == 1 || sum < settings_.top_p * total); ++count) {
    if (kept[count].value < settings_.min_p || kept[count].value == 0) break;
    sum += kept[count].value;
  }
  double left = draw_share() * sum;
  size_t pick = 0;
  while (pick + 1 < count && (left -= kept[pick].value) >= 0) ++pick;
  return kept[pick].id;
}

int32_t Sampler::draw_unranked(std::span<const float> logits) {
  thread_local TokenWeights weights;  // One for all of a scheduler's jobs.
  const double total = weights.weigh(logits, rank(logits, 1)[0].value, settings_.temperature, settings_.min_p);
  require_finite(std::isfinite(total));
  while (true) {
    const int32_t token = weights.draw(draw_share());
    if (settings_.top_k == 0 && settings_.top_p == 1) return token;
    const TokenWeights::Totals above = weights.keep_above(token);
    if (above.count == 0) return token;
    const int top_k = settings_.top_k;
    const double top_p = settings_.top_p;
    if (top_k > 0 && above.count >= top_k) continue;
    // After top-k, top-p is a share of what that has left.
    if (top_p == 1 ||
        (above.weight < top_p * total && (top_k == 0 || weights.heaviest_exceed(top_k, above.weight / top_p, above))))
      return token;
  }
}

int32_t Sampler::sample(std::span<const float> logits) {
  logits = penalize(logits);
  if (std::cmp_greater_equal(settings_.top_k, logits.size())) settings_.top_k = 0;
  const bool needs_ranks = settings_.top_k > 0 && settings_.top_k <= kFewRanks;
  const int32_t token = settings_.temperature == 0 ? rank(logits, 1)[0].id
                        : needs_ranks              ? draw_ranked(logits)
                                                   : draw_unranked(logits);
  count_for_penalties(token);
  return token;
}

double log_sum_exp(std::span<const float> logits) {
  const float peak = rank(logits, 1)[0].value;
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  require_finite(std::isfinite(total));
  return peak + std::log(total);
}

}  // namespace sluice
