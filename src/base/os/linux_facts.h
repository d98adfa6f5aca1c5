#pragma once

// base/os/machine_facts.h from /proc and /sys. `root` stands for "/", so that tests can lay out their own.

#include "base/os/machine_facts.h"

namespace sluice {

// Adds to what POSIX tells.
SystemFacts system_facts(SystemFacts portable, const std::filesystem::path& root);
// `folder` is canonical.
StorageFacts storage_facts(const std::filesystem::path& folder, const std::filesystem::path& root);
std::vector<GpuCard> gpu_cards(const std::filesystem::path& root);

}  // namespace sluice
