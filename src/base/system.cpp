#include "base/system.h"

#include <malloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <vector>

#include "base/error.h"
#include "base/sizes.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

std::atomic<bool> interrupted = false;

// Nothing for a missing file, or for "max" and "-1", which both mean no limit.
std::optional<size_t> read_number(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  long long number = -1;
  for (int i = 0; i <= index; ++i) file >> number;
  return file && number >= 0 ? std::optional<size_t>(number) : std::nullopt;
}

std::optional<size_t> read_field(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  size_t number = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> number) return number;
  }
  return std::nullopt;
}

// The folders of this process's cgroups and of all their parents, in both versions of the hierarchy.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    fs::path folder = root / "sys/fs/cgroup";
    if (("," + controllers + ",").find("," + controller + ",") != std::string::npos) {
      folder /= controller;
    } else if (!controllers.empty()) {
      continue;
    }
    folders.push_back(folder);
    for (const fs::path& part : fs::path(path).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

}  // namespace

size_t available_memory_bytes(const fs::path& root) {
  const std::optional<size_t> kib = read_field(root / "proc/meminfo", "MemAvailable:");
  size_t available = kib ? *kib * kKiB : static_cast<size_t>(sysconf(_SC_AVPHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    const auto apply = [&](const char* limit_file, const char* usage_file, const std::string& prefix) {
      const std::optional<size_t> limit = read_number(folder / limit_file);
      if (!limit) return;
      const size_t reclaimable = read_field(folder / "memory.stat", prefix + "inactive_file").value_or(0) +
                                 read_field(folder / "memory.stat", prefix + "active_file").value_or(0);
      const size_t used = subtract_or_zero(read_number(folder / usage_file).value_or(0), reclaimable);
      available = std::min(available, subtract_or_zero(*limit, used));
    };
    apply("memory.max", "memory.current", "");
    apply("memory.high", "memory.current", "");
    apply("memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
  }
  return available;
}

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> cpus;
  const auto apply = [&](std::optional<size_t> quota, std::optional<size_t> period) {
    if (!quota || !period || *period == 0) return;
    const int allowed = std::max(1, static_cast<int>(*quota / *period));
    cpus = std::min(allowed, cpus.value_or(allowed));
  };
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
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

int usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  const int cores = fast_cores(cpus);
  return std::min(cores, cpu_quota().value_or(cores));
}

size_t resident_bytes() { return read_field("/proc/self/status", "VmRSS:").value_or(0) * kKiB; }

size_t peak_resident_bytes() { return read_field("/proc/self/status", "VmHWM:").value_or(0) * kKiB; }

void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void keep_heap_tight() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 256 * kKiB);  // NOLINT(concurrency-mt-unsafe)
#endif
}

void catch_interrupt() {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

bool was_interrupted() { return interrupted; }

fs::path executable_path() { return fs::read_symlink("/proc/self/exe"); }

std::FILE* open_temporary_file() {
  const std::string folder = environment("TMPDIR");
  std::string name = (folder.empty() ? "/var/tmp" : folder) + "/sluice-XXXXXX";
  const int file = mkstemp(name.data());
  if (file < 0) return nullptr;
  unlink(name.c_str());
  return fdopen(file, "w+");
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets variables.
  return value ? value : "";
}

bool standard_input_is_terminal() { return isatty(STDIN_FILENO) != 0; }

bool standard_error_is_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace sluice
