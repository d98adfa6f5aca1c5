#include "base/os/linux_limits.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <vector>

#include "base/os/linux_files.h"
#include "base/sizes.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

using proc::read_field;
using proc::read_number;

// The folders of this process's cgroups and of their parents, in both versions of the hierarchy. A container may
// have only its own part of a hierarchy mounted.
std::vector<fs::path> cgroup_folders(const fs::path& root, std::span<const proc::Mount> mounts,
                                     std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && !proc::lists(controllers, controller)) continue;
    for (const proc::Mount& mount : mounts) {
      const bool is_its_hierarchy =
          is_version_2 ? mount.type == "cgroup2" : mount.type == "cgroup" && proc::lists(mount.options, controller);
      const std::optional<fs::path> below = is_its_hierarchy ? proc::path_within(path, mount.from) : std::nullopt;
      if (!below) continue;
      fs::path folder = root / mount.point.relative_path();
      folders.push_back(folder);
      for (const fs::path& part : *below) folders.push_back(folder /= part);
    }
  }
  return folders;
}

// ZFS keeps its cache, the ARC, outside the page cache, and shrinks it down to c_min when programs need memory.
// Only files' data counts here, because the kernel already takes some of the metadata for reclaimable.
size_t evictable_zfs_bytes(const fs::path& root) {
  const auto read = [&](std::string_view key) {
    return read_field(root / "proc/spl/kstat/zfs/arcstats", key, 2).value_or(0);
  };
  const size_t above_minimum = subtract_or_zero(read("size"), read("c_min"));
  return above_minimum == 0 ? 0 : std::min(above_minimum, read("mru_evictable_data") + read("mfu_evictable_data"));
}

// A group is charged for the cache of its files and of their names, which the kernel frees at the limit.
size_t unreclaimable_bytes(const fs::path& usage_file, std::initializer_list<std::string_view> caches) {
  size_t bytes = read_number(usage_file).value_or(0);
  for (const std::string_view cache : caches)
    bytes = subtract_or_zero(bytes, read_field(usage_file.parent_path() / "memory.stat", cache).value_or(0));
  return bytes;
}

void apply_cgroup(const fs::path& folder, MemoryFacts& memory) {
  const auto apply = [&](const char* file, size_t limit, size_t used) {
    const size_t room = subtract_or_zero(limit, used);
    if (room >= memory.available_bytes) return;
    memory.available_bytes = room;
    memory.cgroup = {folder / file, limit};
  };
  // Past memory.high a process is not killed, but slowed to a crawl.
  for (const char* file : {"memory.max", "memory.high"}) {
    if (const std::optional<size_t> limit = read_number(folder / file)) {
      apply(file, *limit,
            unreclaimable_bytes(folder / "memory.current", {"inactive_file", "active_file", "slab_reclaimable"}));
    }
  }
  if (const std::optional<size_t> limit = read_number(folder / "memory.limit_in_bytes")) {
    const size_t used =
        unreclaimable_bytes(folder / "memory.usage_in_bytes", {"total_inactive_file", "total_active_file"});
    apply("memory.limit_in_bytes", *limit, used);
    // Version 1 also tells the limit of parents that a container cannot see.
    apply("memory.stat", read_field(folder / "memory.stat", "hierarchical_memory_limit").value_or(*limit), used);
  }
}

}  // namespace

MemoryFacts memory_facts(const fs::path& root) {
  const auto read = [&](std::string_view key, int pages) {
    const std::optional<size_t> kib = read_field(root / "proc/meminfo", key);
    return kib ? *kib * kKiB : static_cast<size_t>(sysconf(pages)) * sysconf(_SC_PAGESIZE);
  };
  MemoryFacts memory{read("MemTotal:", _SC_PHYS_PAGES), read("MemAvailable:", _SC_AVPHYS_PAGES)};
  const std::vector<proc::Mount> mounts = proc::read_mounts(root);
  // LXC mounts a meminfo with the container's own figures, and the host's ARC is no part of those.
  if (std::ranges::count(mounts, "/proc/meminfo", &proc::Mount::point) == 0)
    memory.zfs_cache_bytes = evictable_zfs_bytes(root);
  memory.available_bytes += memory.zfs_cache_bytes;
  for (const fs::path& folder : cgroup_folders(root, mounts, "memory")) apply_cgroup(folder, memory);
  return memory;
}

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> cpus;
  const auto apply = [&](std::optional<size_t> quota, std::optional<size_t> period) {
    if (!quota || !period || *period == 0) return;
    const int allowed = std::max(1, static_cast<int>(*quota / *period));
    cpus = std::min(allowed, cpus.value_or(allowed));
  };
  for (const fs::path& folder : cgroup_folders(root, proc::read_mounts(root), "cpu")) {
    apply(read_number(folder / "cpu.max"), read_number(folder / "cpu.max", 1));
    apply(read_number(folder / "cpu.cfs_quota_us"), read_number(folder / "cpu.cfs_period_us"));
  }
  return cpus;
}

int fast_cores(std::span<const int> cpus, const fs::path& root) {
  std::map<size_t, size_t> speeds;  // By a core's first CPU.
  size_t best = 0;
  for (const int cpu : cpus) {
    const fs::path folder = root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
    const size_t frequency = read_number(folder / "cpufreq/cpuinfo_max_freq").value_or(0);
    const size_t speed = read_number(folder / "cpu_capacity").value_or(frequency);
    speeds[read_number(folder / "topology/thread_siblings_list").value_or(cpu)] = speed;
    best = std::max(best, speed);
  }
  return static_cast<int>(std::ranges::count_if(speeds, [&](const auto& core) { return 2 * core.second >= best; }));
}

size_t own_status_bytes(std::string_view key) { return read_field("/proc/self/status", key).value_or(0) * kKiB; }

}  // namespace sluice
