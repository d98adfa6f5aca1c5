#include "experts/write_back.h"

#include <algorithm>

namespace sluice {

// How many of the device's coldest experts RAM holds too. Most slots stay free for the layer's request.
int WriteBack::window(int layer, size_t misses) const {
  if (host_.size() >= host_.total_experts()) return 0;
  return std::min({std::max<int>(kUsualWindow, misses), device_.size_for(layer) / 4, host_.size_for(layer) / 4});
}

void WriteBack::note_uses(int layer, std::span<const ExpertUse> uses) {
  // With small caches, a prompt evicts more than the window has saved, so it has to leave RAM its copies.
  if (std::ssize(uses) > window(layer, uses.size())) return;
  for (const ExpertUse& use : uses) {
    // The hottest will stay on the device longest.
    if (const std::optional<int> slot = host_.find(layer, use.id); slot && device_.find(layer, use.id))
      host_.set_heat(*slot, SlotTable::kSpareHeat - use.heat);
  }
}

void WriteBack::start(int open_layer, size_t misses, Pin pin) {
  std::vector<SlotTable::Occupant> coldest = device_.coldest(window(open_layer, misses));
  // First, or one of them might take the slot of another's spare copy.
  std::erase_if(coldest, [&](const SlotTable::Occupant& expert) {
    const std::optional<int> slot = host_.find(expert.layer, expert.use.id);
    if (slot) host_.set_heat(*slot, expert.use.heat);
    return slot.has_value();
  });
  for (const auto& [device_slot, layer, use] : coldest) {
    if (!host_.has_colder_than(layer, use.heat)) continue;
    const int host_slot = host_.claim(layer, use).value();
    device_.pin(device_slot, use.heat);
    copies_.push_back({device_slot, host_slot});
    try {
      pin(host_.place(host_slot));
      copied_ =
          gpu_.download({host_.address(host_slot), source_.expert_layout(layer).bytes}, device_.place(device_slot));
    } catch (...) {
      host_.forget(host_slot);
      throw;
    }
  }
}

void WriteBack::finish() noexcept {
  if (copies_.empty()) return;
  try {
    gpu_.wait(copied_);
  } catch (const std::exception&) {
    // A failed device reports the same error at its next operation.
    for (const Copy& copy : copies_) host_.forget(copy.host_slot);
  }
  for (const Copy& copy : copies_) {
    device_.unpin(copy.device_slot);
    host_.unpin(copy.host_slot);
  }
  copies_.clear();
}

}  // namespace sluice
