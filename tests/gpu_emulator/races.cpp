#include "races.h"

#include <sys/mman.h>

#include <algorithm>
#include <bitset>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

#include "threads.h"

namespace gpu_emulator::races {
namespace {

constexpr size_t kWordBytes = 4;

// Blocks are numbered from 1, across all kernels.
using Block = uint32_t;

struct Word {
  Block writer;
  Block reader;  // The first of the last kernel that read it.
};

struct Watched {
  uintptr_t first;
  size_t bytes;
  Word* words;

  size_t table_bytes() const { return bytes / kWordBytes * sizeof(Word); }
};

std::vector<Watched> watched;
uintptr_t lowest = UINTPTR_MAX;

Block block = 0;
Block kernel_start = 1;
Block unfinished_start = 1;  // Blocks from here on may still run when this kernel starts.
bool lets_next_start_early = false;
bool has_kernel_waited = false;
std::bitset<kMaxBlockThreads> has_waited;

[[noreturn]] void report(const char* fault) {
  std::fprintf(stderr, "emulated GPU: %s\n", fault);
  std::abort();
}

bool is_rival(Block other) { return other >= kernel_start && other != block; }

// Empty outside the device's memory.
std::span<Word> words_at(uintptr_t address, size_t bytes) {
  for (const Watched& region : watched) {
    if (const size_t at = address - region.first; at < region.bytes)
      return {region.words + at / kWordBytes, region.words + (at + bytes + kWordBytes - 1) / kWordBytes};
  }
  return {};
}

[[maybe_unused]] void note_load(uintptr_t address, size_t bytes) {
  if (address < lowest) return;
  for (auto& [writer, reader] : words_at(address, bytes)) {
    if (is_rival(writer)) report("a block reads what another one of its kernel writes");
    if (writer >= unfinished_start && !has_waited[threadIdx.x]) report("a thread reads a result before it has waited");
    if (reader < kernel_start) reader = block;
  }
}

[[maybe_unused]] void note_store(uintptr_t address, size_t bytes) {
  if (address < lowest) return;
  for (auto& [writer, reader] : words_at(address, bytes)) {
    if (is_rival(reader)) report("a block writes what another one of its kernel reads");
    if (!has_waited[threadIdx.x]) report("a thread writes before it has waited");
    writer = block;
  }
}

}  // namespace

void watch(const void* memory, size_t bytes) {
  Watched& region = watched.emplace_back(Watched{reinterpret_cast<uintptr_t>(memory), bytes, nullptr});
  region.words = static_cast<Word*>(
      mmap(nullptr, region.table_bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  lowest = std::min(lowest, region.first);
}

void stop_watching(const void* memory) {
  const auto region = std::ranges::find(watched, reinterpret_cast<uintptr_t>(memory), &Watched::first);
  munmap(region->words, region->table_bytes());
  watched.erase(region);
}

void forget_writers(const void* memory, size_t bytes) {
  for (Word& word : words_at(reinterpret_cast<uintptr_t>(memory), bytes)) word.writer = 0;
}

void start_kernel() {
  if (!lets_next_start_early) unfinished_start = kernel_start;
  kernel_start = block + 1;
  lets_next_start_early = has_kernel_waited = false;
}

void start_block() {
  ++block;
  has_waited.reset();
}

void end_kernel() {
  if (!has_kernel_waited) report("a kernel ends without having waited");
}

void note_wait() { has_waited[threadIdx.x] = has_kernel_waited = true; }
void note_next_may_start() { lets_next_start_early |= !has_waited[threadIdx.x]; }

// A real sanitizer brings its own.
#ifdef SLUICE_WATCHES_KERNELS
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define SLUICE_ACCESS_HOOKS(bytes)                                            \
  void __tsan_read##bytes(uintptr_t address) { note_load(address, (bytes)); } \
  void __tsan_write##bytes(uintptr_t address) { note_store(address, (bytes)); }

extern "C" {
void __tsan_init() {}
SLUICE_ACCESS_HOOKS(1)
SLUICE_ACCESS_HOOKS(2)
SLUICE_ACCESS_HOOKS(4)
SLUICE_ACCESS_HOOKS(8)
SLUICE_ACCESS_HOOKS(16)
void __tsan_read_range(uintptr_t address, size_t bytes) { note_load(address, bytes); }
void __tsan_write_range(uintptr_t address, size_t bytes) { note_store(address, bytes); }
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
#endif

}  // namespace gpu_emulator::races
