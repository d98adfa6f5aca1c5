#pragma once

#include "backend/device.h"
#include "engine/options.h"
#include "experts/slot_sizes.h"
#include "model/batch.h"
#include "model/embedding.h"

namespace sluice {

// The process and the machine before any weight is loaded.
struct HostMemory {
  size_t resident_bytes = 0;
  size_t peak_resident_bytes = 0;
  size_t available_bytes = 0;

  static HostMemory measure();
};

struct Budget {
  size_t bytes = 0;
  size_t minimum_bytes = 0;
  size_t overhead_bytes = 0;             // The program, the tokenizer, buffers and drivers.
  std::optional<size_t> left_to_others;  // Of what was available, if the budget is automatic.
};

// What a process may take that has no model yet, and that will allocate `reserved_bytes` more for itself.
Budget host_budget(std::optional<size_t> requested, size_t reserved_bytes);

// How the budgets are spent. The dense weights, the recurrent state and the pool are in the device's memory.
struct MemoryPlan {
  Budget host;
  std::optional<Budget> gpu;
  size_t resident_bytes = 0;  // Of the process, when the plan was made.
  size_t dense_bytes = 0;
  size_t recurrent_bytes = 0;  // Of one sequence. Further ones take theirs from the pool while they run.
  EmbeddingPlace embedding_place = EmbeddingPlace::kDisk;
  size_t embedding_bytes = 0;     // Of a copy of its own.
  size_t prefix_cache_bytes = 0;  // In the host's memory.
  size_t unused_bytes = 0;        // Of the host's budget.
  // The most that an integrated GPU's driver lets all models hold together.
  std::optional<size_t> grant_bytes;
  // For encoding an image: what the pool must be able to spare, and beside a discrete GPU the RAM that is set aside.
  size_t image_pool_bytes = 0;
  size_t image_ram_bytes = 0;

  // The KV cache and a pass's workspace take what they need of this, and the expert cache has the rest.
  size_t pool_bytes = 0;
  size_t granule = 0;
  int context = 0;
  bool memory_limits_context = false;
  int chunk_rows = 0;

  SlotSizes slot_sizes;
  int total_experts = 0;
  int min_slots = 0;
  int max_slots = 0;     // While decoding a short sequence.
  int ram_slots = 0;     // Behind a GPU's cache.
  size_t ram_bytes = 0;  // What the budget has for those, which may be more than they need.

  KvType kv_type = KvType::kF16;
  // A learned drafter's weights and its own expert cache, which never changes size.
  size_t drafter_bytes = 0;
  int drafter_slots = 0;
  EmbeddingPlace drafter_table_place = EmbeddingPlace::kDisk;

  size_t core_bytes() const { return dense_bytes + recurrent_bytes + drafter_bytes; }
  size_t cache_bytes(int slots) const { return round_up(slot_sizes.bytes(slots), granule); }
  // Up to max_slots.
  int slots_in(size_t bytes) const;
  int slots_beside(size_t other_bytes) const { return slots_in(subtract_or_zero(pool_bytes, other_bytes)); }
};

// Fails if a budget is too small, and names the smallest that works.
MemoryPlan plan_memory(const ModelSource& source, Device& device, const EngineOptions& options, const HostMemory& host,
                       const ModelSource* drafter = nullptr);

// The same budgets as `plain`, spent on a drafter too; nothing if they are too small for that.
std::optional<MemoryPlan> plan_beside_drafter(const ModelSource& source, Device& device, EngineOptions options,
                                              const MemoryPlan& plain, const ModelSource& drafter);

// In whole granules.
size_t workspace_bytes(const ModelConfig& config, Device& device, PassShape shape,
                       const ModelConfig* drafter = nullptr);

}  // namespace sluice
