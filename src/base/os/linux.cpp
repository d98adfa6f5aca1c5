#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <gnu/libc-version.h>
#endif

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/os/linux_facts.h"
#include "base/os/linux_limits.h"
#include "base/os/os.h"
#include "base/sizes.h"

namespace sluice {
namespace {

const void* start_of_module(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

class Linux final : public Os {
 public:
  bool set_direct(int file, bool on) const override { return fcntl(file, F_SETFL, on ? O_DIRECT : 0) == 0 && on; }

  bool reserve(int file, uint64_t bytes) const override {
    return fallocate(file, 0, 0, bytes) == 0 || errno == EOPNOTSUPP;
  }

  void punch_hole(int file, uint64_t offset, uint64_t bytes) const override {
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
  }

  bool exchange(const std::filesystem::path& first, const std::filesystem::path& second) const override {
    return renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) == 0;
  }

  void prefer_huge_pages(void* start, size_t bytes) const override { madvise(start, bytes, MADV_HUGEPAGE); }

  // A new mapping would forget the wish for huge pages.
  void release_pages(void* start, size_t bytes) const override {
    madvise(start, bytes, MADV_DONTNEED);
    mprotect(start, bytes, PROT_NONE);
  }

#ifdef __GLIBC__
  void release_free_heap() const override { malloc_trim(0); }
  void keep_heap_tight() const override { mallopt(M_MMAP_THRESHOLD, 256 * kKiB); }  // NOLINT(concurrency-mt-unsafe)
#endif

  SystemFacts system_facts() const override {
    SystemFacts facts = sluice::system_facts(Os::system_facts(), "/");
    facts.cores = allowed_cores();
#ifdef __GLIBC__
    facts.c_library = std::string("glibc ") + gnu_get_libc_version();
#endif
    return facts;
  }

  MemoryFacts memory_facts() const override { return sluice::memory_facts("/"); }
  StorageFacts storage_facts(const std::filesystem::path& folder) const override {
    return sluice::storage_facts(std::filesystem::canonical(folder), "/");
  }
  std::vector<GpuCard> gpu_cards() const override { return sluice::gpu_cards("/"); }

  size_t resident_bytes() const override { return own_status_bytes("VmRSS:"); }
  size_t peak_resident_bytes() const override { return own_status_bytes("VmHWM:"); }

  int allowed_cores() const {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return Os::usable_cores();
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
    }
    return fast_cores(cpus, "/");
  }

  int usable_cores() const override {
    const int cores = allowed_cores();
    return std::min(cores, cpu_quota("/").value_or(cores));
  }

#if defined(__x86_64__)
  bool allow_amx() const override {
    constexpr int kRequestPermission = 0x1023, kTileData = 18;
    return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }
#elif defined(__aarch64__)
  bool has_neon_dot_products() const override { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#endif

  bool peer_has_closed(int socket) const override {
    pollfd watched{socket, POLLRDHUP, 0};
    return poll(&watched, 1, 0) > 0;
  }

  std::filesystem::path own_file() const override {
    const bool is_program = start_of_module(reinterpret_cast<const void*>(&native_os)) ==
                            start_of_module(reinterpret_cast<const void*>(getauxval(AT_PHDR)));
    return is_program ? std::filesystem::read_symlink("/proc/self/exe") : Os::own_file();
  }
};

}  // namespace

const Os& native_os() {
  static const Linux instance;
  return instance;
}

}  // namespace sluice
