#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace sluice {

// What this process could still allocate without swapping or meeting a cgroup's limit.
// `root` stands for "/", so that tests can lay out their own /proc and /sys.
size_t available_memory_bytes(const std::filesystem::path& root = "/");

// The CPUs that the cgroups' quotas pay for, if there is a quota.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

// The physical cores behind these CPUs, less those under half as fast as the best, which would hold up every step.
int fast_cores(std::span<const int> cpus, const std::filesystem::path& root = "/");

// Those within the affinity mask and the quota.
int usable_cores();

size_t resident_bytes();
size_t peak_resident_bytes();

// Hands the heap's free pages back to the system.
void release_free_memory();

// Keeps large freed blocks from lingering in the heap, where they would count against the budget.
// For a program's start, before it has threads.
void keep_heap_tight();

// From now on Ctrl-C only sets a flag; a second one ends the process.
void catch_interrupt();
bool was_interrupted();

std::filesystem::path executable_path();

// A nameless file in TMPDIR, or else in /var/tmp, which unlike /tmp is on a disk. Null if that fails.
std::FILE* open_temporary_file();

// Empty when the variable is unset.
std::string environment(const char* name);

bool standard_input_is_terminal();
bool standard_error_is_terminal();

}  // namespace sluice
