#include "experts/slot_sizes.h"

#include <algorithm>
#include <functional>

#include "formats/layout/model_source.h"

namespace sluice {

SlotSizes::SlotSizes(const ModelSource& source) {
  std::vector<size_t> sizes;
  for (int layer = 0; layer < std::ssize(source.config().layers); ++layer) {
    if (source.config().layers[layer].routed) sizes.push_back(source.expert_layout(layer).slot_bytes);
  }
  if (sizes.empty()) return;
  std::ranges::sort(sizes, std::greater());
  if (sizes.front() == sizes.back()) sizes.resize(1);
  ends_ = {0};
  for (const size_t size : sizes) ends_.push_back(ends_.back() + size);
}

std::vector<size_t> SlotSizes::of_a_round() const {
  std::vector<size_t> sizes(round_slots());
  for (int slot = 0; slot < round_slots(); ++slot) sizes[slot] = of(slot);
  return sizes;
}

int SlotSizes::slots_in(size_t room, int most) const {
  if (room >= bytes(most)) return most;
  const auto in_last_round = std::ranges::upper_bound(ends_, room % round_bytes()) - ends_.begin() - 1;
  return static_cast<int>(room / round_bytes() * round_slots() + in_last_round);
}

}  // namespace sluice
