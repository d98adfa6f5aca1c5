#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/operands.h"

namespace sluice {

struct ExpertUse {
  int id = 0;
  double heat = 0;  // The coldest expert is evicted first.
};

struct StoreCounts {
  uint64_t hits = 0;
  uint64_t misses = 0;  // Experts that a prefetch brought in count here too.
  uint64_t disk_bytes = 0;
  uint64_t left_to_cpu = 0;  // Of a GPU's misses.
};

// A bounded cache that brings experts into the back end's memory. One request is open at a time.
class ExpertStore {
 public:
  virtual ~ExpertStore() = default;

  virtual int slots() const = 0;
  virtual bool has_empty_slot() const = 0;
  // Gives memory up or takes it back; at least one slot stays.
  virtual void resize(int slots) = 0;
  // Loads every expert; there must be room for all.
  virtual void preload() = 0;
  // The layer's experts, if all have stayed in place since preload(). They then need no request.
  virtual ExpertSet resident(int layer) const = 0;

  // A guess at the next request, likeliest first, of which at most `limit` reads are started.
  virtual void prefetch(int layer, std::span<const ExpertUse> guesses, int limit) = 0;
  // Whether a decode step should work out guesses.
  virtual bool gains_from_guesses() const = 0;
  virtual StoreCounts counts() const = 0;

 private:
  friend class ExpertRequest;
  virtual void open(int layer, std::span<const ExpertUse> uses, double cpu_share) = 0;
  virtual std::span<const ExpertView> next() = 0;
  virtual void close() noexcept = 0;
};

// Starts reading the experts that miss. Dropping it cancels the reads that have not begun.
class ExpertRequest {
 public:
  // A GPU's full cache leaves `cpu_share` of its misses in RAM, and they come in groups of their own.
  ExpertRequest(ExpertStore& store, int layer, std::span<const ExpertUse> uses, double cpu_share = 0) : store_(store) {
    try {
      store.open(layer, uses, cpu_share);
    } catch (...) {
      store.close();
      throw;
    }
  }
  ExpertRequest(const ExpertRequest&) = delete;
  ExpertRequest& operator=(const ExpertRequest&) = delete;
  ~ExpertRequest() { store_.close(); }

  // Cached experts first, then the others as they land; empty at the end. Throws if a read fails.
  // A group is valid until the next call, which reuses its slots, so a request may exceed the cache.
  std::span<const ExpertView> wait_next() { return store_.next(); }

 private:
  ExpertStore& store_;
};

}  // namespace sluice
