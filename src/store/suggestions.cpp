#include "store/suggestions.h"

#include <array>
#include <cmath>

namespace sluice {
namespace {

// In GiB, as docs/models.md gives them.
struct KnownModel {
  std::string_view name, purpose;
  double download, least_memory, dense, experts;
  double share_for_a_token;  // Of the experts.
};

constexpr std::array<KnownModel, 6> kKnownModels{{
    {"qwen3.6-35b", "chat, code and images; the one to start with", 18.2, 1.2, 1.0, 16.9, 8.0 / 256},
    {"qwen4-35b", "its successor; sizes unconfirmed", 29.1, 1.5, 1.3, 16.9, 8.0 / 256},
    {"qwen3.5-122b", "knows more, and is slower", 64.0, 3.1, 2.8, 60.8, 8.0 / 256},
    {"qwen3.8-flash-next", "larger and newer still", 95.7, 2.6, 2.4, 63.3, 10.0 / 512},
    {"qwen3.5-397b", "the largest", 207.7, 5.0, 4.7, 202.5, 10.0 / 512},
    {"ibm-granite/granite-3.1-1b-a400m-instruct", "small, for a quick try", 2.5, 0.4, 0.24, 2.25, 8.0 / 32},
}};

constexpr double kConversationGiB = 0.5;

// A fit to granite's real routes: caches of an eighth, a quarter and half of the experts miss 72, 50 and 21%.
double miss_rate(double cached_share) { return std::pow(1 - std::min(1.0, cached_share), 2.4); }

}  // namespace

FirstChoice first_choice() {
  const KnownModel& model = kKnownModels.front();
  return {model.name, static_cast<size_t>((model.least_memory + kConversationGiB) * kGiB),
          static_cast<uint64_t>(model.download * kGiB)};
}

std::vector<Suggestion> suggest_models(size_t budget_bytes, uint64_t free_disk_bytes, const MachineLimits& limits) {
  std::vector<Suggestion> suggestions;
  for (const KnownModel& model : kKnownModels) {
    const double cache = static_cast<double>(budget_bytes) / kGiB - model.least_memory - kConversationGiB;
    Suggestion suggestion{model.name, model.purpose, static_cast<uint64_t>(model.download * kGiB)};
    if (cache < 0 || suggestion.download_bytes > free_disk_bytes) continue;
    const double experts = model.experts * model.share_for_a_token * kGiB;
    const double missed = experts * miss_rate(cache / model.experts);
    if (limits.memory && (limits.disk || missed == 0)) {
      const double reading = limits.disk ? missed / *limits.disk : 0;
      suggestion.tokens_per_second = 1 / std::max((model.dense * kGiB + experts) / *limits.memory, reading);
    }
    suggestions.push_back(suggestion);
  }
  return suggestions;
}

}  // namespace sluice
