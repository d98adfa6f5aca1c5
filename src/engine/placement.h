#pragma once

#include <memory>
#include <string>

#include "engine/memory_plan.h"

namespace sluice {

// Where a model will run and how it will spend memory. Making one loads no weights.
struct Placement {
  std::unique_ptr<Backend> backend;
  MemoryPlan plan;
  std::string note;  // Why a GPU that is present goes unused.

  // Whatever else the process will keep in memory, such as the tokenizer, must be loaded before this.
  static Placement choose(const ModelSource& source, const EngineOptions& options);
};

}  // namespace sluice
