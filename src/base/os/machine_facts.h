#pragma once

// What the system tells about this machine. A fact that it does not tell keeps its default.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace sluice {

struct SystemFacts {
  std::string name;  // Of the distribution.
  std::string kernel, architecture, c_library, processor;
  int logical_cpus = 0;
  int cores = 0;  // That threads would run on without a quota.
  std::optional<int> cpu_quota;
  bool is_wsl = false, is_virtual = false, is_container = false;
  bool saves_power = false;
  bool refuses_huge_pages = false;
};

struct CgroupLimit {
  std::filesystem::path file;  // That sets it.
  size_t bytes = 0;
};

struct MemoryFacts {
  size_t total_bytes = 0;
  // What this process could still allocate without swapping or meeting a cgroup's limit.
  size_t available_bytes = 0;
  // What ZFS would give back of its cache. The kernel does not count it as available.
  size_t zfs_cache_bytes = 0;
  std::optional<CgroupLimit> cgroup;  // The one that decides `available_bytes`, if one does.
};

// The disks first, from the quickest to the slowest.
enum class StorageKind : uint8_t {
  kUnknown,
  kNvme,
  kSsd,
  kVirtualDisk,
  kUsbDisk,
  kMemoryCard,
  kHardDisk,
  kMemory,
  kNetwork,
  kWindowsDrive,  // Seen from WSL.
  kHostShare,     // A folder of a virtual machine's host.
};

struct StorageFacts {
  std::string file_system;
  StorageKind kind = StorageKind::kUnknown;
  std::string disk_model;
  bool is_fuse = false, is_encrypted = false;
  bool is_compressed = false;
  bool forces_compression = false;  // Also of files that barely shrink, such as weights.
  bool caches_direct_reads = false;
};

enum class GpuVendor : uint8_t { kNvidia, kAmd, kIntel };

// A GPU on the PCI bus, whether or not a program could use it.
struct GpuCard {
  enum class Access : uint8_t { kGranted, kDenied, kMissing };

  GpuVendor vendor = GpuVendor::kNvidia;
  std::string pci_id;  // As in 10de:2684.
  std::string kernel_driver, driver_version;
  std::filesystem::path device_file;  // Through which programs reach it. Empty if the driver has made none.
  Access access = Access::kMissing;
};

SystemFacts system_facts();
MemoryFacts memory_facts();
// Of the place where `folder`, which must exist, lies.
StorageFacts storage_facts(const std::filesystem::path& folder);
std::vector<GpuCard> gpu_cards();

}  // namespace sluice
