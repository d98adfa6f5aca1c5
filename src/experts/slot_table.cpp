#include "experts/slot_table.h"

#include <algorithm>
#include <cassert>

namespace sluice {

SlotTable::SlotTable(const ModelSource& source, std::unique_ptr<Buffer> buffer)
    : buffer_(std::move(buffer)), sizes_(source), classes_{0} {
  const int round = sizes_.round_slots();
  for (int slot = 1; slot < round; ++slot)
    classes_.push_back(classes_.back() + (sizes_.of(slot) < sizes_.of(slot - 1)));
  orders_.resize(classes_.back() + 1);
  std::vector<bool> is_home(round);
  int total = 0;
  for (int index = 0; index < std::ssize(source.config().layers); ++index) {
    Layer& layer = layers_.emplace_back(Layer{.first_expert = total, .first_home = total});
    if (!source.config().layers[index].routed) continue;
    total += source.config().moe.experts;
    if (round == 1) continue;
    layer.first_home = 0;
    while (is_home[layer.first_home] || sizes_.of(layer.first_home) != source.expert_layout(index).slot_bytes)
      ++layer.first_home;
    is_home[layer.first_home] = true;
    layer.size_class = classes_[layer.first_home];
  }
  slot_of_expert_.assign(total, kNone);
}

int SlotTable::size_for(int layer) const {
  const int round = sizes_.round_slots();
  const auto in_a_round =
      static_cast<int>(std::ranges::upper_bound(classes_, layers_[layer].size_class) - classes_.begin());
  return size() / round * in_a_round + std::min(size() % round, in_a_round);
}

void SlotTable::resize(int slots) {
  for (int slot = size() - 1; slot >= slots; --slot) {
    assert(slots_[slot].pins == 0);
    order_of(slot).erase({slots_[slot].listed_heat, slot});
    forget_expert(slot);
    slots_.pop_back();
  }
  buffer_->resize(sizes_.bytes(slots));
  for (int slot = size(); slot < slots; ++slot) order_of(slot).emplace(slots_.emplace_back().heat, slot);
}

std::optional<int> SlotTable::find(int layer, int expert) const {
  const int slot = slot_of_expert_[layers_[layer].first_expert + expert];
  return slot == kNone ? std::nullopt : std::optional(slot);
}

std::optional<int> SlotTable::claim(int layer, ExpertUse use) {
  const std::optional<int> coldest = coldest_for(layer);
  if (!coldest) return std::nullopt;
  const int own = home(layer, use.id);
  const int slot = prefers_homes_ && size() == total_experts() && slots_[own].expert == kNone && slots_[own].pins == 0
                       ? own
                       : *coldest;
  note_arrival(slot, layer, use.id);
  pin(slot, use.heat);
  return slot;
}

void SlotTable::note_arrival(int slot, int layer, int expert) {
  if (const std::optional<int> earlier = find(layer, expert)) forget(*earlier);
  forget_expert(slot);
  slots_[slot].expert = layers_[layer].first_expert + expert;
  slot_of_expert_[slots_[slot].expert] = slot;
  ++held_;
}

void SlotTable::pin(int slot, double heat) {
  ++slots_[slot].pins;
  set_heat(slot, heat);
}

void SlotTable::unpin(int slot) {
  Slot& own = slots_[slot];
  if (--own.pins == 0 && !std::exchange(own.is_listed, true)) order_of(slot).emplace(own.listed_heat = own.heat, slot);
}

void SlotTable::set_heat(int slot, double heat) {
  slots_[slot].heat = heat;
  if (slots_[slot].is_listed && heat < slots_[slot].listed_heat) list_anew(slot);
}

void SlotTable::list_anew(int slot) const {
  auto node = order_of(slot).extract({slots_[slot].listed_heat, slot});
  node.value().first = slots_[slot].listed_heat = slots_[slot].heat;
  order_of(slot).insert(std::move(node));
}

// The first slot from `from` on that can be evicted. On the way, pinned ones leave the order, and those that have got
// hotter move to their places.
SlotTable::ColdestFirst::iterator SlotTable::next_evictable(ColdestFirst& order, ColdestFirst::iterator from) const {
  while (from != order.end()) {
    const auto [listed_heat, slot] = *from;
    if (slots_[slot].pins > 0) {
      slots_[slot].is_listed = false;
      from = order.erase(from);
    } else if (listed_heat < slots_[slot].heat) {
      list_anew(slot);
      from = order.lower_bound({listed_heat, slot});
    } else {
      break;
    }
  }
  return from;
}

void SlotTable::set_heats(int layer, std::span<const ExpertUse> uses) {
  for (const ExpertUse& use : uses) {
    if (const std::optional<int> slot = find(layer, use.id); slot && heat(*slot) > kSpareHeat / 2)
      set_heat(*slot, use.heat);
  }
}

void SlotTable::raise_heats(double least) {
  for (int slot = 0; slot < size(); ++slot) {
    if (heat(slot) > kSpareHeat / 2) set_heat(slot, std::max(heat(slot), least));
  }
}

void SlotTable::set_unfinished(int slot, bool is_unfinished) {
  unfinished_ += int{is_unfinished} - int{std::exchange(slots_[slot].is_unfinished, is_unfinished)};
}

void SlotTable::forget(int slot) {
  forget_expert(slot);
  set_heat(slot, kEmptyHeat);
}

void SlotTable::forget_expert(int slot) {
  set_unfinished(slot, false);
  const int expert = std::exchange(slots_[slot].expert, kNone);
  if (expert == kNone) return;
  slot_of_expert_[expert] = kNone;
  --held_;
  in_order_ = false;
}

std::vector<int> SlotTable::coldest_slots(int claims) const {
  std::vector<int> slots;
  for (ColdestFirst& order : orders_) {
    auto next = next_evictable(order, order.begin());
    for (int i = 0; i < claims && next != order.end(); ++i, next = next_evictable(order, ++next))
      slots.push_back(next->second);
  }
  if (orders_.size() > 1) std::ranges::stable_sort(slots, {}, [&](int slot) { return heat(slot); });
  slots.resize(std::min<size_t>(slots.size(), claims));
  return slots;
}

std::vector<SlotTable::Occupant> SlotTable::coldest(int claims) const {
  std::vector<Occupant> result;
  for (const int slot : coldest_slots(claims)) {
    if (slots_[slot].expert != kNone) result.push_back(occupant(slot));
  }
  return result;
}

bool SlotTable::has_colder_than(int layer, double heat) const {
  const std::optional<int> slot = coldest_for(layer);
  return slot && slots_[*slot].heat < heat;
}

void SlotTable::forget_strays() {
  for (int slot = 0; slot < size(); ++slot) {
    if (slots_[slot].expert == kNone || slots_[slot].pins > 0) continue;
    if (const Occupant held = occupant(slot); slot != home(held.layer, held.use.id)) forget(slot);
  }
}

void SlotTable::note_if_in_order() {
  in_order_ = holds_everything();
  for (int slot = 0; in_order_ && slot < size(); ++slot) {
    const Occupant held = occupant(slot);
    in_order_ = slot == home(held.layer, held.use.id);
  }
}

ExpertSet SlotTable::resident(int layer) const {
  return in_order_ ? ExpertSet{.all = place(home(layer, 0)), .stride = sizes_.round_bytes()} : ExpertSet{};
}

// Of equally cold slots, such as empty ones, the smallest.
std::optional<int> SlotTable::coldest_for(int layer) const {
  std::optional<int> coldest;
  for (int size_class = layers_[layer].size_class; size_class >= 0; --size_class) {
    ColdestFirst& order = orders_[size_class];
    const auto first = next_evictable(order, order.begin());
    if (first != order.end() && (!coldest || first->first < slots_[*coldest].heat)) coldest = first->second;
  }
  return coldest;
}

SlotTable::Occupant SlotTable::occupant(int slot) const {
  const int expert = slots_[slot].expert;
  const auto layer = std::ranges::upper_bound(layers_, expert, {}, &Layer::first_expert) - 1;
  return {slot, static_cast<int>(layer - layers_.begin()), {expert - layer->first_expert, slots_[slot].heat}};
}

std::vector<ExpertUse> all_experts(const ModelConfig& config, int layer) {
  std::vector<ExpertUse> uses;
  for (int id = 0; config.layers[layer].routed && id < config.moe.experts; ++id) uses.push_back({id});
  return uses;
}

}  // namespace sluice
