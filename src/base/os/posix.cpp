#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/encoding/ascii.h"
#include "base/os/os.h"
#include "base/os/program.h"
#include "base/os/system.h"
#include "base/sizes.h"

namespace sluice {

// Advice is an optional part of POSIX.
#ifdef POSIX_FADV_DONTNEED
void Os::expect_random_reads(int file) const { posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM); }
void Os::drop_cached(int file, uint64_t offset, uint64_t bytes) const {
  posix_fadvise(file, offset, bytes, POSIX_FADV_DONTNEED);
}
#else
void Os::expect_random_reads(int) const {}
void Os::drop_cached(int, uint64_t, uint64_t) const {}
#endif

bool Os::sync(int file) const { return fsync(file) == 0; }

void Os::release_pages(void* start, size_t bytes) const {
  [[maybe_unused]] const void* same = mmap(start, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

SystemFacts Os::system_facts() const {
  utsname names{};
  uname(&names);
  return {.kernel = std::string(names.sysname) + " " + names.release,
          .architecture = names.machine,
          .logical_cpus = Os::usable_cores()};
}

// POSIX does not tell what other programs use.
MemoryFacts Os::memory_facts() const {
  const size_t total = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return {total, total / 2};
}

size_t Os::peak_resident_bytes() const {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * kKiB;
}

int Os::usable_cores() const { return std::max(1, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN))); }

// Unread bytes hide the end.
bool Os::peer_has_closed(int socket) const {
  char byte = 0;
  const ssize_t count = recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
  return count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
}

std::filesystem::path Os::own_file() const {
  Dl_info info{};
  if (dladdr(reinterpret_cast<const void*>(&native_os), &info) == 0) return {};
  // A program may be known only by the name that it was started with.
  const std::string name = info.dli_fname;
  std::error_code gone;
  return std::filesystem::canonical(name.find('/') == std::string::npos ? find_on_path(name).string() : name, gone);
}

const Os& os() {
  static const Os portable;
  static const Os& chosen = lowercase(environment("SLUICE_OS")) == "posix" ? portable : native_os();
  return chosen;
}

}  // namespace sluice
