#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "backend/operands.h"
#include "formats/layout/model_source.h"

namespace sluice {

struct ExpertUse {
  int id = 0;
  double heat = 0;  // The coldest expert is evicted first.
};

// An expert that a layer may be about to choose.
struct ExpertGuess {
  int layer = 0;
  ExpertUse use;
  float chance = 0;
  bool is_as_good_as_needed = false;  // Likely, and for the very next request.
};

struct StoreCounts {
  uint64_t hits = 0;
  uint64_t misses = 0;  // Experts that a prefetch brought in count here too.
  uint64_t disk_bytes = 0;
  uint64_t left_to_cpu = 0;  // Of a GPU's misses.
};

struct ExpertGroup {
  std::span<const ExpertView> experts;
  bool is_left_in_ram = false;  // Else they are in the device's memory.

  bool empty() const { return experts.empty(); }
};

// Of so many of a GPU's misses that have reached RAM, how many should stay there. The coldest do.
using CountLeftInRam = std::function<size_t(size_t misses)>;

// A bounded cache that brings experts into the device's memory. One request is open at a time.
class ExpertStore {
 public:
  virtual ~ExpertStore() = default;

  virtual int slots() const = 0;
  virtual bool has_empty_slot() const = 0;
  virtual bool has_empty_slot_for(int layer) const = 0;
  // Gives memory up or takes it back; at least one slot stays.
  virtual void resize(int slots) = 0;
  // Loads every expert; there must be room for all.
  virtual void preload() = 0;
  // The layer's experts, if all have stayed in place since preload(). They then need no request.
  virtual ExpertSet resident(int layer) const = 0;

  // Starts to bring in what the next request will probably need, as far as there is room.
  virtual void prefetch(int layer, std::span<const ExpertUse> uses) = 0;
  // Replaces the earlier guesses. They are read in this order, whenever the disk has nothing more urgent to do.
  virtual void expect(std::span<const ExpertGuess> guesses) = 0;
  // For experts that are cached.
  virtual void set_heats(int layer, std::span<const ExpertUse> uses) = 0;
  virtual void raise_heats(double least) = 0;
  virtual StoreCounts counts() const = 0;

 private:
  friend class ExpertRequest;
  virtual void open(int layer, std::span<const ExpertUse> uses, CountLeftInRam count_left) = 0;
  virtual ExpertGroup next() = 0;
  virtual void close() noexcept = 0;
};

// Starts reading the experts that miss. Dropping it cancels the reads that have not begun.
class ExpertRequest {
 public:
  ExpertRequest(ExpertStore& store, int layer, std::span<const ExpertUse> uses, CountLeftInRam count_left = {})
      : store_(store) {
    try {
      store.open(layer, uses, std::move(count_left));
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
  ExpertGroup wait_next() { return store_.next(); }

 private:
  ExpertStore& store_;
};

}  // namespace sluice
