#include "experts/device_store.h"

#include <algorithm>

namespace sluice {
namespace {

// Locking takes time and makes pages resident, so the RAM tier is locked in slabs as it comes into use.
constexpr size_t kSlabBytes = 64 * kMiB;
// The RAM that preloading passes through.
constexpr int kStagingSlots = 64;

}  // namespace

DeviceStore::DeviceStore(const ModelSource& source, Backend& backend, int max_slots, std::unique_ptr<HostStore> host)
    : source_(source),
      backend_(backend),
      table_(source, backend.reserve(max_slots * source.largest_expert_bytes())),
      host_(std::move(host)) {}

void DeviceStore::preload() {
  const int host_slots = host_->slots();
  host_->resize(std::min(host_slots, kStagingSlots));
  for (int layer = 0; layer < std::ssize(source_.config().layers); ++layer) {
    const std::vector<ExpertUse> uses = all_experts(source_.config(), layer);
    // Slots are claimed in order, whatever order the reads end in.
    for (const ExpertUse& use : uses) group_slots_.push_back(table_.claim(layer, use).value());
    ExpertRequest request(*host_, layer, uses);
    for (auto views = request.wait_next(); !views.empty(); views = request.wait_next()) {
      for (const ExpertView& view : views) copy_to_slot(layer, view, group_slots_[view.id]);
      backend_.finish_streaming();
    }
    release_group();
  }
  resize_host(host_slots);
  table_.note_if_in_order();
}

void DeviceStore::resize_host(int slots) {
  locked_slabs_.clear();
  host_->resize(slots);
}

void DeviceStore::preload_host() {
  host_->preload();
  for (int slot = 0; slot < host_->slots(); ++slot) lock_host_slot(host_->table().address(slot));
}

void DeviceStore::prefetch(int layer, std::span<const ExpertUse> guesses, int limit) {
  misses_.clear();
  std::ranges::copy_if(guesses, std::back_inserter(misses_),
                       [&](ExpertUse use) { return !table_.find(layer, use.id); });
  host_->prefetch(layer, misses_, limit);
}

void DeviceStore::open(int layer, std::span<const ExpertUse> uses) {
  layer_ = layer;
  misses_.clear();
  for (const ExpertUse& use : uses) {
    if (const std::optional<int> slot = table_.find(layer, use.id)) {
      table_.pin(*slot, use.heat);
      add_to_group(use.id, *slot);
    } else {
      misses_.push_back(use);
    }
  }
  counts_.hits += group_.size();
  counts_.misses += misses_.size();
  hits_are_due_ = !group_.empty();
  host_request_.emplace(*host_, layer, misses_);
}

std::span<const ExpertView> DeviceStore::next() {
  if (std::exchange(hits_are_due_, false)) return group_;
  release_group();
  if (arrived_.empty() && host_request_) {
    backend_.finish_streaming();
    arrived_ = host_request_->wait_next();
  }
  for (; !arrived_.empty(); arrived_ = arrived_.subspan(1)) {
    const ExpertView& view = arrived_.front();
    const std::optional<int> slot = table_.claim(layer_, *std::ranges::find(misses_, view.id, &ExpertUse::id));
    if (!slot) break;
    add_to_group(view.id, *slot);
    copy_to_slot(layer_, view, *slot);
  }
  return group_;
}

void DeviceStore::close() noexcept {
  try {
    backend_.finish_streaming();
  } catch (const std::exception&) {
    // A failed device reports the same error at its next operation.
  }
  release_group();
  arrived_ = {};
  host_request_.reset();
}

void DeviceStore::copy_to_slot(int layer, const ExpertView& view, int slot) {
  try {
    lock_host_slot(view.blob);
    backend_.stream(table_.address(slot), {view.blob, source_.expert_layout(layer).bytes});
  } catch (...) {
    table_.forget(slot);
    throw;
  }
}

void DeviceStore::lock_host_slot(const std::byte* blob) {
  const SlotTable& host = host_->table();
  const int slab_slots = static_cast<int>(divide_up(kSlabBytes, host.slot_bytes()));
  const int first = static_cast<int>((blob - host.address(0)) / host.slot_bytes()) / slab_slots * slab_slots;
  if (locked_slabs_.contains(first)) return;
  locked_slabs_[first] =
      backend_.lock_host_memory({host.address(first), host.address(std::min(first + slab_slots, host.size()))});
}

void DeviceStore::add_to_group(int expert, int slot) {
  group_slots_.push_back(slot);
  group_.push_back({expert, table_.address(slot)});
}

void DeviceStore::release_group() {
  for (const int slot : group_slots_) table_.unpin(slot);
  group_slots_.clear();
  group_.clear();
}

}  // namespace sluice
