#pragma once

#include <cstddef>
#include <vector>

namespace sluice {

class ModelSource;

// The sizes of a cache's slots. Many files spend more bits on some layers than on others, and slots of the largest size
// would waste up to a third of the cache. So the slots come in rounds, each with one slot of every layer's size, the
// largest first. However many slots there are, each size then has its share, and the first slot takes any expert.
class SlotSizes {
 public:
  SlotSizes() = default;
  explicit SlotSizes(const ModelSource& source);

  size_t largest() const { return of(0); }
  size_t of(int slot) const { return bytes(slot + 1) - bytes(slot); }
  // A round is a single slot where all layers are alike.
  int round_slots() const { return static_cast<int>(ends_.size()) - 1; }
  size_t round_bytes() const { return ends_.back(); }
  std::vector<size_t> of_a_round() const;
  // Of the first so many slots, which is also where the next one starts.
  size_t bytes(int slots) const { return slots / round_slots() * round_bytes() + ends_[slots % round_slots()]; }
  // How many fit, up to `most`.
  int slots_in(size_t room, int most) const;

 private:
  std::vector<size_t> ends_{0, 0};  // Of a round's first 0, 1, 2... slots.
};

}  // namespace sluice
