#pragma once

#include <optional>

#include "engine/memory/memory_plan.h"

namespace sluice {

// In bytes a second.
struct MachineLimits {
  std::optional<double> memory;  // On the CPU only.
  std::optional<double> disk;    // For whole experts, at the best number of reads at once.

  // Without a model: by a file that is written in `folder` and removed. Takes a second or two.
  static MachineLimits measure(const std::filesystem::path& folder);
  // Takes about two seconds, and no more memory than an engine with this plan did. That engine must be gone.
  static MachineLimits measure(const ModelSource& source, const MemoryPlan& plan, const EngineOptions& options);
};

// What a decode step at this depth has to move through the processor: weights, recurrent state and KV cache.
size_t bytes_for_a_token(const ModelSource& source, int context, KvType kv_type);

}  // namespace sluice
