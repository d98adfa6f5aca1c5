#pragma once

// What /proc and /sys tell. `root` stands for "/", so that tests can lay out their own.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "base/os/machine_facts.h"

namespace sluice {

MemoryFacts memory_facts(const std::filesystem::path& root);

// The CPUs that the cgroups' quotas pay for, if there is a quota.
std::optional<int> cpu_quota(const std::filesystem::path& root);

// The physical cores behind these CPUs, less those under half as fast as the best, which would hold up every step.
int fast_cores(std::span<const int> cpus, const std::filesystem::path& root);

// A size in /proc/self/status, such as "VmRSS:".
size_t own_status_bytes(std::string_view key);

}  // namespace sluice
