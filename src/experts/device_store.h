#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "backend/device.h"
#include "experts/fetch_directory.h"
#include "experts/host_store.h"
#include "experts/write_back.h"

namespace sluice {

// Experts in a device's own memory, fed from a cache in RAM. A copy starts after the kernels that read its
// slot, so a slot may be refilled as soon as those are queued.
class DeviceStore final : public ExpertStore {
 public:
  // Starts with no slots on the device. `host` must have all of its own.
  DeviceStore(const ModelSource& source, Device& device, int max_slots, std::unique_ptr<HostStore> host);
  ~DeviceStore() override { settle(); }

  int slots() const override { return table_.size(); }
  bool has_empty_slot() const override { return table_.has_empty_slot(); }
  bool has_empty_slot_for(int layer) const override { return table_.has_empty_slot_for(layer); }
  void resize(int slots) override;
  void preload() override;
  // Fills the RAM tier, which must have room for every expert.
  void preload_host();
  // The same, one expert at a time. False if there is nothing left to do, or no room for all.
  bool fill_host();
  // Null unless RAM has every expert, and a step with so many choices in a layer can fetch them from there by itself.
  FetchDirectory* start_fetching_step(int choices, Ref<std::byte> memory);
  // For each of that step's layers, in order.
  void note_fetches(int layer, FetchDirectory::Routes routes, std::span<const ExpertUse> uses);
  // For a step that has failed, and may have overwritten any of the slots that it was offered.
  void forget_victims();
  int host_slots() const { return host_->slots(); }
  void resize_host(int slots);
  ExpertSet resident(int layer) const override { return table_.resident(layer); }
  void prefetch(int layer, std::span<const ExpertUse> uses) override;
  void expect(std::span<const ExpertGuess> guesses) override;
  void set_heats(int layer, std::span<const ExpertUse> uses) override;
  void raise_heats(double least) override;
  StoreCounts counts() const override { return {counts_.hits, counts_.misses, host_->counts().disk_bytes}; }

 private:
  struct Held {
    int id;
    int slot;
  };

  void open(int layer, std::span<const ExpertUse> uses, CountLeftInRam count_left) override;
  ExpertGroup next() override;
  void close() noexcept override;

  void await_arrivals();
  void copy_arrivals();
  const ExpertUse& use_of(const ExpertView& miss) const;
  void copy_to_slots(int layer, std::span<const ExpertView> views, std::span<const Held> targets);
  void fence_kernels();
  void pin_host_slot(Ref<const std::byte> blob);
  void release(std::vector<Held>& experts);
  void finish_uploads() noexcept;
  void settle() noexcept;

  const ModelSource& source_;
  Device& device_;
  SlotTable table_;
  std::unique_ptr<HostStore> host_;
  std::map<int, std::shared_ptr<void>> pinned_slabs_;  // After host_, as they must be unpinned first.
  WriteBack write_back_;
  FetchDirectory directory_;
  StoreCounts counts_;
  int filled_ = 0;  // Experts, counted over all layers, that fill_host() has seen to.

  std::vector<Held> prefetched_;  // Pinned until the next request has claimed its own.
  Fence kernels_;                 // Copies start after this.
  std::vector<int> being_read_;   // Slots that later kernels read.
  Fence uploads_;

  int layer_ = 0;
  std::vector<ExpertUse> uses_;
  std::vector<ExpertUse> misses_;
  std::optional<ExpertRequest> host_request_;
  CountLeftInRam count_left_;
  std::vector<ExpertView> arrived_;  // In RAM, and not yet copied.
  std::vector<ExpertView> left_in_ram_;
  std::vector<Held> hits_;
  std::vector<Held> incoming_;  // Their copies may be under way.
  std::vector<Held> delivered_;
  std::vector<ExpertView> views_;
};

}  // namespace sluice
