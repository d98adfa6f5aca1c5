#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "experts/host_store.h"

namespace sluice {

// Experts in a back end's own memory, fed from a cache in RAM. Copies are queued in order with the kernels,
// so a slot may be refilled as soon as the kernels that read it are queued.
// RAM sees only the misses, so what stays hot on the device cools there and makes room for other experts.
class DeviceStore final : public ExpertStore {
 public:
  // Starts with no slots on the device. `host` must have all of its own.
  DeviceStore(const ModelSource& source, Backend& backend, int max_slots, std::unique_ptr<HostStore> host);

  int slots() const override { return table_.size(); }
  bool has_empty_slot() const override { return table_.has_empty_slot(); }
  void resize(int slots) override { table_.resize(slots); }
  void preload() override;
  // Fills the RAM tier, which must have room for every expert.
  void preload_host();
  int host_slots() const { return host_->slots(); }
  void resize_host(int slots);
  ExpertSet resident(int layer) const override { return table_.resident(layer); }
  void prefetch(int layer, std::span<const ExpertUse> guesses, int limit) override;
  bool gains_from_prefetch() const override { return !table_.holds_everything() && host_->gains_from_prefetch(); }
  StoreCounts counts() const override { return {counts_.hits, counts_.misses, host_->counts().disk_bytes}; }

 private:
  void open(int layer, std::span<const ExpertUse> uses) override;
  std::span<const ExpertView> next() override;
  void close() noexcept override;

  void copy_to_slot(int layer, const ExpertView& view, int slot);
  void lock_host_slot(const std::byte* blob);
  void add_to_group(int expert, int slot);
  void release_group();

  const ModelSource& source_;
  Backend& backend_;
  SlotTable table_;
  std::unique_ptr<HostStore> host_;
  std::map<int, std::shared_ptr<void>> locked_slabs_;  // After host_, as they must be unlocked first.
  StoreCounts counts_;

  int layer_ = 0;
  bool hits_are_due_ = false;
  std::vector<ExpertUse> misses_;
  std::optional<ExpertRequest> host_request_;
  std::span<const ExpertView> arrived_;  // In RAM, and not yet copied.
  std::vector<int> group_slots_;
  std::vector<ExpertView> group_;
};

}  // namespace sluice
