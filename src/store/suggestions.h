#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/memory/machine_limits.h"

namespace sluice {

struct Suggestion {
  std::string_view name, purpose;
  uint64_t download_bytes = 0;
  // The most that memory and disk allow. Nothing if the disk's speed is needed and unknown.
  std::optional<double> tokens_per_second;
};

// The model to start with, and the least that it needs.
struct FirstChoice {
  std::string_view name;
  size_t budget_bytes = 0;
  uint64_t download_bytes = 0;
};
FirstChoice first_choice();

// The models that fit a budget and a disk, the first choice first.
std::vector<Suggestion> suggest_models(size_t budget_bytes, uint64_t free_disk_bytes, const MachineLimits& limits);

}  // namespace sluice
