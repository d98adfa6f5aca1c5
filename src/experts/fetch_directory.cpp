#include "experts/fetch_directory.h"

#include <algorithm>

namespace sluice {
namespace {

constexpr int kLogWidth = 2 * ExpertFetch::kMostChoices;
constexpr int kMostTurns = INT32_MAX >> ExpertFetch::kSlotBits;

}  // namespace

FetchDirectory::Layout::Layout(const ModelConfig& config)
    : layers(static_cast<int>(std::ranges::count(config.layers, true, &LayerSpec::routed))),
      victims(config.total_experts()),
      misses(victims + std::min(kMostTurns, layers * ExpertFetch::kMostChoices)),
      log(misses + layers + 1),
      end(log + static_cast<size_t>(layers) * kLogWidth) {}

FetchDirectory::FetchDirectory(const ModelConfig& config, Device& device, SlotTable& on_gpu, const SlotTable& in_ram)
    : experts_(config.moe.experts),
      layout_(config),
      device_(device),
      on_gpu_(on_gpu),
      in_ram_(in_ram),
      staged_(layout_.misses + 1),
      readback_(device) {}

// Any victim must be able to take any expert.
bool FetchDirectory::can_serve(int choices) const {
  return on_gpu_.sizes().round_slots() == 1 && choices <= std::min(ExpertFetch::kMostChoices, on_gpu_.size()) &&
         on_gpu_.size() < 1 << ExpertFetch::kSlotBits;
}

void FetchDirectory::publish(int choices, Ref<std::byte> memory) {
  words_ = memory.as<int32_t>();
  victims_ = std::min({kMostTurns, layout_.layers * choices, on_gpu_.size()});
  std::ranges::copy(on_gpu_.slots_by_expert(), staged_.begin());
  for (int turn = 0; const int slot : on_gpu_.coldest_slots(victims_)) {
    staged_[layout_.victims + turn++] = slot;
    if (const std::optional<int> expert = on_gpu_.expert_in(slot)) staged_[*expert] |= turn << ExpertFetch::kSlotBits;
  }
  device_.write(words_, std::as_bytes(std::span(staged_)));
}

ExpertFetch FetchDirectory::fetch_for(int layer) const {
  const Ref<int32_t> log = words_ + (layout_.log + routed_index(layer) * kLogWidth);
  return {.in_ram = in_ram_.resident(layer).all,
          .cache = on_gpu_.place(0),
          .slot_bytes = on_gpu_.sizes().largest(),
          .places = words_ + on_gpu_.first_expert(layer),
          .victims = words_ + layout_.victims,
          .victim_count = victims_,
          .misses = words_ + (layout_.misses + routed_index(layer)),
          .experts = log,
          .slots = log + ExpertFetch::kMostChoices};
}

void FetchDirectory::read_log() { log_ = readback_.view(words_ + layout_.log, layout_.end - layout_.log); }

FetchDirectory::Routes FetchDirectory::routes(int layer, int choices) const {
  const std::span<const int32_t> own = log_.subspan(routed_index(layer) * kLogWidth, kLogWidth);
  return {own.first(choices), own.subspan(ExpertFetch::kMostChoices, choices)};
}

void FetchDirectory::forget_victims() {
  for (const int slot : std::span(staged_).subspan(layout_.victims, victims_)) on_gpu_.forget(slot);
}

}  // namespace sluice
