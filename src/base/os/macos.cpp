#include <fcntl.h>
#include <mach/mach.h>
#include <sys/sysctl.h>

#include <cstdio>

#include "base/os/os.h"

namespace sluice {
namespace {

// 0 for a name that this machine lacks.
int read_setting(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

mach_task_basic_info task_memory() {
  mach_task_basic_info info{};
  mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
  task_info(mach_task_self(), MACH_TASK_BASIC_INFO, reinterpret_cast<task_info_t>(&info), &count);
  return info;
}

class MacOs final : public Os {
 public:
  bool set_direct(int file, bool on) const override { return fcntl(file, F_NOCACHE, on ? 1 : 0) != -1 && on; }
  void expect_random_reads(int file) const override { fcntl(file, F_RDAHEAD, 0); }
  // Here fsync leaves the data in the drive's own cache.
  bool sync(int file) const override { return fcntl(file, F_FULLFSYNC) != -1 || Os::sync(file); }

  void punch_hole(int file, uint64_t offset, uint64_t bytes) const override {
    const fpunchhole hole{.fp_offset = static_cast<off_t>(offset), .fp_length = static_cast<off_t>(bytes)};
    fcntl(file, F_PUNCHHOLE, &hole);
  }

  bool exchange(const std::filesystem::path& first, const std::filesystem::path& second) const override {
    return renamex_np(first.c_str(), second.c_str(), RENAME_SWAP) == 0;
  }

  MemoryFacts memory_facts() const override {
    MemoryFacts memory = Os::memory_facts();
    vm_statistics64 pages{};
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    if (host_statistics64(mach_host_self(), HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) != 0) {
      return memory;
    }
    // Speculative pages count both as free and as backed by a file.
    const size_t unused = size_t{pages.free_count} + pages.external_page_count - pages.speculative_count;
    memory.available_bytes = (unused + pages.purgeable_count) * vm_kernel_page_size;
    return memory;
  }

  size_t resident_bytes() const override { return task_memory().resident_size; }
  size_t peak_resident_bytes() const override { return task_memory().resident_size_max; }

  int usable_cores() const override {
    for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
      if (const int cores = read_setting(name)) return cores;
    }
    return Os::usable_cores();
  }

  bool has_neon_dot_products() const override { return read_setting("hw.optional.arm.FEAT_DotProd") != 0; }
};

}  // namespace

const Os& native_os() {
  static const MacOs mac;
  return mac;
}

}  // namespace sluice
