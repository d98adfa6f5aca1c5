#pragma once

#include <vector>

#include "backend/device.h"
#include "experts/slot_table.h"

namespace sluice {

// Keeps a device and the RAM behind it from holding the same experts, so that their sizes add up. RAM gives up its
// copy of what the device holds before anything else, and gets it back when the device is about to evict it.
class WriteBack {
 public:
  // So many of the coldest are kept ready to be evicted. A request that would evict more than half of those first
  // waits for its own victims to be copied.
  static constexpr size_t kUsualWindow = 64;

  // `pin` makes a slot in RAM fit for a copy.
  using Pin = FunctionRef<void(Ref<const std::byte>)>;

  WriteBack(const ModelSource& source, Device& gpu, SlotTable& device, SlotTable& host)
      : source_(source), gpu_(gpu), device_(device), host_(host) {}

  // Marks RAM's copies as spare, of those that the device now holds.
  void note_uses(int layer, std::span<const ExpertUse> uses);
  // Starts copying the device's coldest experts. Their slots, on both sides, stay pinned until finish().
  void start(int open_layer, size_t misses, Pin pin);
  void finish() noexcept;

 private:
  struct Copy {
    int device_slot;
    int host_slot;
  };

  int window(int layer, size_t misses) const;

  const ModelSource& source_;
  Device& gpu_;
  SlotTable& device_;
  SlotTable& host_;
  std::vector<Copy> copies_;
  Fence copied_;
};

}  // namespace sluice
