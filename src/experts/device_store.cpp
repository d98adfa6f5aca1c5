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
      host_(std::move(host)),
      write_back_(source, backend, table_, host_->table()) {}

void DeviceStore::resize(int slots) {
  settle();
  hold_copies();
  table_.resize(slots);
}

void DeviceStore::preload() {
  const int host_slots = host_->slots();
  host_->resize(std::min(host_slots, kStagingSlots));
  for (int layer = 0; layer < std::ssize(source_.config().layers); ++layer) {
    const std::vector<ExpertUse> uses = all_experts(source_.config(), layer);
    // Slots are claimed in order, whatever order the reads end in.
    for (const ExpertUse& use : uses) incoming_.push_back({use.id, table_.claim(layer, use).value()});
    ExpertRequest request(*host_, layer, uses);
    for (auto views = request.wait_next(); !views.empty(); views = request.wait_next()) {
      for (const ExpertView& view : views) copy_to_slots(layer, {&view, 1}, {&incoming_[view.id], 1});
      backend_.finish_streaming();
    }
    release(incoming_);
  }
  resize_host(host_slots);
  table_.note_if_in_order();
}

void DeviceStore::resize_host(int slots) {
  settle();
  locked_slabs_.clear();
  host_->resize(slots);
}

void DeviceStore::preload_host() {
  host_->preload();
  for (int slot = 0; slot < host_->slots(); ++slot) lock_host_slot(host_->table().address(slot));
}

// While experts come from the disk, that is the slower step, and guesses go no further than RAM.
void DeviceStore::prefetch(int layer, std::span<const ExpertUse> guesses, int limit) {
  settle();
  misses_.clear();
  std::ranges::copy_if(guesses, std::back_inserter(misses_),
                       [&](ExpertUse use) { return !table_.find(layer, use.id); });
  if (!host_->has_read_everything()) return host_->prefetch(layer, misses_, limit);
  const SlotTable& host = host_->table();
  views_.clear();
  // Half the cache stays free of guesses, for the experts that turn out to be needed.
  const int most = std::min(limit, table_.size() / 2);
  // Copies that spare the last request's slots run beside its kernels, so the link never rests during a prompt.
  const std::vector<int> spared = most + std::ssize(being_read_) <= table_.size() ? being_read_ : std::vector<int>{};
  for (const int slot : spared) table_.pin(slot, table_.heat(slot));
  for (const ExpertUse& guess : misses_) {
    if (std::ssize(guessed_) >= most) break;
    if (table_.find(layer, guess.id)) continue;
    guessed_.push_back({guess.id, table_.claim(layer, guess).value()});
    views_.push_back({guess.id, host.address(host.find(layer, guess.id).value())});
  }
  for (const int slot : spared) table_.unpin(slot);
  copy_to_slots(layer, views_, guessed_);
}

void DeviceStore::open(int layer, std::span<const ExpertUse> uses, double cpu_share) {
  write_back_.finish();
  hold_copies();
  layer_ = layer;
  uses_.assign(uses.begin(), uses.end());
  cpu_share_ = table_.has_empty_slot() ? 0 : cpu_share;
  misses_.clear();
  for (const ExpertUse& use : uses) {
    const std::optional<int> slot = table_.find(layer, use.id);
    if (!slot) {
      misses_.push_back(use);
      continue;
    }
    table_.pin(*slot, use.heat);
    const bool was_guessed = std::ranges::find(guessed_, *slot, &Held::slot) != guessed_.end();
    (was_guessed ? incoming_ : hits_).push_back({use.id, *slot});
  }
  release(guessed_);
  counts_.hits += hits_.size();
  counts_.misses += uses.size() - hits_.size();
  host_request_.emplace(*host_, layer, misses_);
  // While the hits are pinned, so that no copy has to wait for their kernels.
  if (host_->has_group_ready()) {
    await_arrivals();
    copy_arrivals();
  }
  write_back_.start([&](const std::byte* slot) { lock_host_slot(slot); });
}

std::span<const ExpertView> DeviceStore::next() {
  release(delivered_);
  views_.clear();
  if (!hits_.empty()) {
    delivered_.swap(hits_);
  } else {
    if (incoming_.empty() && arrived_.empty() && left_to_cpu_.empty()) await_arrivals();
    copy_arrivals();
    // The CPU works while the copies are under way.
    if (!left_to_cpu_.empty()) {
      views_.swap(left_to_cpu_);
      return views_;
    }
    backend_.await_streaming();
    delivered_.swap(incoming_);
  }
  for (const Held& held : delivered_) {
    views_.push_back({held.id, table_.address(held.slot)});
    being_read_.push_back(held.slot);
  }
  return views_;
}

void DeviceStore::close() noexcept {
  finish_uploads();
  release(hits_);
  release(incoming_);
  release(delivered_);
  arrived_.clear();
  left_to_cpu_.clear();
  host_request_.reset();
  write_back_.note_uses(layer_, uses_);
}

// The coldest are the least worth a slot, so those go to the CPU.
void DeviceStore::await_arrivals() {
  if (!host_request_) return;
  // The copies of the last group read RAM that this one may reuse.
  if (!host_->has_read_everything()) backend_.finish_streaming();
  const std::span<const ExpertView> group = host_request_->wait_next();
  arrived_.assign(group.begin(), group.end());
  owed_to_cpu_ += cpu_share_ * static_cast<double>(group.size());
  if (owed_to_cpu_ >= 1)
    std::ranges::sort(arrived_, std::greater(), [&](const ExpertView& view) { return use_of(view).heat; });
  for (; owed_to_cpu_ >= 1 && !arrived_.empty(); owed_to_cpu_ -= 1, ++counts_.left_to_cpu) {
    left_to_cpu_.push_back({arrived_.back().id, arrived_.back().blob, true});
    arrived_.pop_back();
  }
}

const ExpertUse& DeviceStore::use_of(const ExpertView& miss) const {
  return *std::ranges::find(misses_, miss.id, &ExpertUse::id);
}

// As many as there are slots for.
void DeviceStore::copy_arrivals() {
  int count = 0;
  for (const ExpertView& view : arrived_) {
    const std::optional<int> slot = table_.claim(layer_, use_of(view));
    if (!slot) break;
    incoming_.push_back({view.id, *slot});
    ++count;
  }
  copy_to_slots(layer_, std::span(arrived_).first(count), std::span(incoming_).last(count));
  arrived_.erase(arrived_.begin(), arrived_.begin() + count);
}

void DeviceStore::copy_to_slots(int layer, std::span<const ExpertView> views, std::span<const Held> targets) try {
  if (std::ranges::find_first_of(targets, being_read_, {}, &Held::slot) != targets.end()) hold_copies();
  std::vector<Upload> uploads;
  for (const ExpertView& view : views) {
    lock_host_slot(view.blob);
    uploads.push_back({table_.address(targets[uploads.size()].slot), {view.blob, source_.expert_layout(layer).bytes}});
  }
  if (!uploads.empty()) backend_.stream(uploads);
} catch (...) {
  for (const Held& target : targets) table_.forget(target.slot);
  throw;
}

void DeviceStore::hold_copies() {
  backend_.hold_streaming();
  being_read_.clear();
}

void DeviceStore::lock_host_slot(const std::byte* blob) {
  const SlotTable& host = host_->table();
  const int slab_slots = static_cast<int>(divide_up(kSlabBytes, host.slot_bytes()));
  const int first = static_cast<int>((blob - host.address(0)) / host.slot_bytes()) / slab_slots * slab_slots;
  if (locked_slabs_.contains(first)) return;
  locked_slabs_[first] =
      backend_.lock_host_memory({host.address(first), host.address(std::min(first + slab_slots, host.size()))});
}

void DeviceStore::release(std::vector<Held>& experts) {
  for (const Held& held : experts) table_.unpin(held.slot);
  experts.clear();
}

void DeviceStore::finish_uploads() noexcept {
  try {
    backend_.finish_streaming();
  } catch (const std::exception&) {
    // A failed device reports the same error at its next operation.
  }
  release(guessed_);
}

// Afterwards no copy is under way.
void DeviceStore::settle() noexcept {
  finish_uploads();
  write_back_.finish();
}

}  // namespace sluice
