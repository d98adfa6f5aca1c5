#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

#include "base/os/machine_facts.h"

namespace sluice {

// Whatever systems do in ways of their own. This class needs only POSIX, and each system overrides what it does better.
// The rest of src/base calls POSIX directly, and no other folder calls the system at all.
class Os {
 public:
  virtual ~Os() = default;

  // Whether the file's reads and writes now bypass the page cache. They must then be aligned.
  virtual bool set_direct(int /*file*/, bool /*on*/) const { return false; }
  virtual void expect_random_reads(int file) const;
  // Starts writing dirty pages and drops clean ones. 0 bytes means all.
  virtual void drop_cached(int file, uint64_t offset, uint64_t bytes) const;
  // False, with errno, if the disk lacks the room. A system that cannot tell leaves the failure to the writes.
  virtual bool reserve(int /*file*/, uint64_t /*bytes*/) const { return true; }
  // Gives whole blocks back to the disk, if the system can.
  virtual void punch_hole(int /*file*/, uint64_t /*offset*/, uint64_t /*bytes*/) const {}
  // False, with errno, unless the file has reached the disk.
  virtual bool sync(int file) const;
  // Swaps two names in one step, if the file system can.
  virtual bool exchange(const std::filesystem::path&, const std::filesystem::path&) const { return false; }

  virtual void prefer_huge_pages(void* /*start*/, size_t /*bytes*/) const {}
  // Gives the memory back, and keeps the addresses reserved.
  virtual void release_pages(void* start, size_t bytes) const;
  virtual void release_free_heap() const {}
  virtual void keep_heap_tight() const {}

  virtual SystemFacts system_facts() const;
  virtual MemoryFacts memory_facts() const;
  virtual StorageFacts storage_facts(const std::filesystem::path& /*folder*/) const { return {}; }
  virtual std::vector<GpuCard> gpu_cards() const { return {}; }

  virtual size_t resident_bytes() const { return peak_resident_bytes(); }
  virtual size_t peak_resident_bytes() const;
  virtual int usable_cores() const;

  virtual bool allow_amx() const { return false; }
  virtual bool has_neon_dot_products() const { return false; }

  virtual bool peer_has_closed(int socket) const;
  // The program or shared library that holds this code.
  virtual std::filesystem::path own_file() const;
};

// This system's, unless SLUICE_OS is "posix".
const Os& os();

// Defined by one of linux.cpp, macos.cpp and other.cpp.
const Os& native_os();

}  // namespace sluice
