#pragma once

#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "experts/slot_sizes.h"
#include "experts/store.h"
#include "formats/layout/model_source.h"

namespace sluice {

// Slots in a buffer, and which expert each holds. An expert takes any slot that is large enough, and a pinned slot is
// never evicted.
class SlotTable {
 public:
  // Marks a copy of what a device holds too, which is colder than any other expert and stays so.
  static constexpr double kSpareHeat = -1e12;

  struct Occupant {
    int slot;
    int layer;
    ExpertUse use;
  };

  // `buffer` must have room for the most slots that resize() will ask for.
  SlotTable(const ModelSource& source, std::unique_ptr<Buffer> buffer);

  int size() const { return static_cast<int>(slots_.size()); }
  const SlotSizes& sizes() const { return sizes_; }
  // How many of the slots are large enough for the layer's experts.
  int size_for(int layer) const;
  Ref<std::byte> place(int slot) const { return start_of(*buffer_) + sizes_.bytes(slot); }
  // Of a slot in RAM.
  std::byte* address(int slot) const { return place(slot).on_host(); }
  bool moves_on_resize() const { return buffer_->is_mapped_by_driver(); }
  double heat(int slot) const { return slots_[slot].heat; }
  int total_experts() const { return static_cast<int>(slot_of_expert_.size()); }
  bool has_empty_slot() const { return held_ < size(); }
  bool has_empty_slot_for(int layer) const { return has_colder_than(layer, kEmptyHeat / 2); }
  bool holds_everything() const { return held_ == total_experts(); }

  // Nothing may be pinned.
  void resize(int slots);

  std::optional<int> find(int layer, int expert) const;
  Occupant occupant(int slot) const;
  // These three number the experts over all layers. An expert without a slot has -1.
  int first_expert(int layer) const { return layers_[layer].first_expert; }
  std::span<const int> slots_by_expert() const { return slot_of_expert_; }
  std::optional<int> expert_in(int slot) const {
    return slots_[slot].expert == kNone ? std::nullopt : std::optional(slots_[slot].expert);
  }
  // For an expert that something else has put there. Any other slot of its becomes empty.
  void note_arrival(int slot, int layer, int expert);
  // Pins and returns an empty slot, or the coldest one; nothing if all are pinned.
  std::optional<int> claim(int layer, ExpertUse use);
  void pin(int slot, double heat);
  void unpin(int slot);
  void set_heat(int slot, double heat);
  // For a layer's experts that are cached.
  void set_heats(int layer, std::span<const ExpertUse> uses);
  // Every expert becomes at least this hot.
  void raise_heats(double least);
  // Of a slot whose bytes are still as the disk delivered them. The mark goes with its expert.
  bool is_unfinished(int slot) const { return slots_[slot].is_unfinished; }
  bool has_unfinished() const { return unfinished_ > 0; }
  void set_unfinished(int slot, bool is_unfinished);
  // For a slot whose content did not arrive.
  void forget(int slot);

  // The slots that the next `claims` would take, and the experts that they would evict.
  std::vector<int> coldest_slots(int claims) const;
  std::vector<Occupant> coldest(int claims) const;
  bool has_colder_than(int layer, double heat) const;

  // With a slot for every expert, each has a home, and a layer's homes are evenly spaced. From now on, claim() prefers
  // an empty home.
  void fill_in_order() { prefers_homes_ = true; }
  // Empties the slots that hold another expert than their own, unless they are pinned.
  void forget_strays();
  // Notes whether each expert is at home. That stays true until something is evicted.
  void note_if_in_order();
  ExpertSet resident(int layer) const;

 private:
  static constexpr int kNone = -1;
  static constexpr double kEmptyHeat = -1e18;

  struct Slot {
    int expert = kNone;  // Index over all layers.
    int pins = 0;
    double heat = kEmptyHeat;
    mutable double listed_heat = kEmptyHeat;  // Never above the heat.
    mutable bool is_listed = true;            // Always, unless it is pinned.
    bool is_unfinished = false;
  };

  struct Layer {
    int first_expert = 0;
    int size_class = 0;  // 0 for the largest slots.
    int first_home = 0;
  };

  using ColdestFirst = std::set<std::pair<double, int>>;

  ColdestFirst& order_of(int slot) const { return orders_[classes_[slot % sizes_.round_slots()]]; }
  void list_anew(int slot) const;
  ColdestFirst::iterator next_evictable(ColdestFirst& order, ColdestFirst::iterator from) const;
  void forget_expert(int slot);
  std::optional<int> coldest_for(int layer) const;
  int home(int layer, int expert) const { return layers_[layer].first_home + expert * sizes_.round_slots(); }

  std::unique_ptr<Buffer> buffer_;
  SlotSizes sizes_;
  std::vector<int> classes_;  // Of a round's slots.
  std::vector<Layer> layers_;
  std::vector<int> slot_of_expert_;
  std::vector<Slot> slots_;
  // By size class. A slot that gets hotter keeps its place until it comes up for eviction, which most never do.
  mutable std::vector<ColdestFirst> orders_;
  int held_ = 0;
  int unfinished_ = 0;
  bool prefers_homes_ = false;
  bool in_order_ = false;
};

// Every expert of a layer, for preloading.
std::vector<ExpertUse> all_experts(const ModelConfig& config, int layer);

}  // namespace sluice
