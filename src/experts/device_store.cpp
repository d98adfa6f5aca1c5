#include "experts/device_store.h"

#include <algorithm>

namespace sluice {
namespace {

// Pinning takes time and makes pages resident, so the RAM tier is pinned in slabs as it comes into use.
constexpr size_t kSlabBytes = 64 * kMiB;
// The RAM that preloading passes through.
constexpr int kStagingSlots = 64;

}  // namespace

DeviceStore::DeviceStore(const ModelSource& source, Device& device, int max_slots, std::unique_ptr<HostStore> host)
    : source_(source),
      device_(device),
      table_(source,
             device.create_slot_buffer(host->table().sizes().bytes(max_slots), host->table().sizes().of_a_round())),
      host_(std::move(host)),
      write_back_(source, device, table_, host_->table()),
      directory_(source.config(), device, table_, host_->table()) {
  host_->table().fill_in_order();
}

void DeviceStore::resize(int slots) {
  settle();
  fence_kernels();
  table_.resize(slots);
}

void DeviceStore::preload() {
  const int host_slots = host_->slots();
  host_->resize(std::min(host_slots, kStagingSlots));
  table_.fill_in_order();
  for (int layer = 0; layer < std::ssize(source_.config().layers); ++layer) {
    const std::vector<ExpertUse> uses = all_experts(source_.config(), layer);
    for (const ExpertUse& use : uses) incoming_.push_back({use.id, table_.claim(layer, use).value()});
    ExpertRequest request(*host_, layer, uses);
    for (ExpertGroup group = request.wait_next(); !group.empty(); group = request.wait_next()) {
      for (const ExpertView& view : group.experts) copy_to_slots(layer, {&view, 1}, {&incoming_[view.id], 1});
      device_.wait(uploads_);
    }
    release(incoming_);
  }
  resize_host(host_slots);
  table_.note_if_in_order();
}

void DeviceStore::resize_host(int slots) {
  settle();
  pinned_slabs_.clear();
  filled_ = 0;
  host_->resize(slots);
}

void DeviceStore::preload_host() {
  host_->preload();
  while (fill_host()) {
  }
}

bool DeviceStore::fill_host() {
  const int total = table_.total_experts(), experts = source_.config().moe.experts;
  if (filled_ == total || host_->slots() < total || table_.size() == total) return false;
  // They came while the cache was smaller.
  if (filled_ == 0) host_->table().forget_strays();
  int layer = 0;
  while (!source_.config().layers[layer].routed || table_.first_expert(layer) + experts <= filled_) ++layer;
  const ExpertUse use{filled_ % experts};
  pin_host_slot(ExpertRequest(*host_, layer, {&use, 1}).wait_next().experts[0].blob);
  if (++filled_ == total) host_->table().note_if_in_order();
  return true;
}

FetchDirectory* DeviceStore::start_fetching_step(int choices, Ref<std::byte> memory) {
  if (filled_ < table_.total_experts() || !host_->resident(0).all || !device_.fetches_experts() ||
      !directory_.can_serve(choices))
    return nullptr;
  settle();
  directory_.publish(choices, memory);
  return &directory_;
}

void DeviceStore::forget_victims() {
  directory_.forget_victims();
  fence_kernels();
}

void DeviceStore::note_fetches(int layer, FetchDirectory::Routes routes, std::span<const ExpertUse> uses) {
  uint64_t misses = 0;
  for (size_t choice = 0; choice < routes.experts.size(); ++choice) {
    if (table_.find(layer, routes.experts[choice]) == routes.slots[choice]) continue;
    table_.note_arrival(routes.slots[choice], layer, routes.experts[choice]);
    ++misses;
  }
  for (const ExpertUse& use : uses) table_.set_heat(table_.find(layer, use.id).value(), use.heat);
  counts_.hits += uses.size() - misses;
  counts_.misses += misses;
}

// While experts come from the disk, that is the slower step, and prefetching goes no further than RAM.
void DeviceStore::prefetch(int layer, std::span<const ExpertUse> uses) {
  settle();
  misses_.clear();
  std::ranges::copy_if(uses, std::back_inserter(misses_), [&](ExpertUse use) { return !table_.find(layer, use.id); });
  if (!host_->has_read_everything()) return host_->prefetch(layer, misses_);
  const SlotTable& host = host_->table();
  views_.clear();
  // Half the cache stays free of prefetched experts, for the experts that turn out to be needed.
  const int most = std::min<int>(uses.size(), table_.size_for(layer) / 2);
  // Copies that spare the last request's slots run beside its kernels, so the link never rests during a prompt.
  const std::vector<int> spared =
      most + std::ssize(being_read_) <= table_.size_for(layer) ? being_read_ : std::vector<int>{};
  for (const int slot : spared) table_.pin(slot, table_.heat(slot));
  for (const ExpertUse& use : misses_) {
    if (std::ssize(prefetched_) >= most) break;
    if (table_.find(layer, use.id)) continue;
    prefetched_.push_back({use.id, table_.claim(layer, use).value()});
    views_.push_back({use.id, host.place(host.find(layer, use.id).value())});
  }
  for (const int slot : spared) table_.unpin(slot);
  copy_to_slots(layer, views_, prefetched_);
}

void DeviceStore::expect(std::span<const ExpertGuess> guesses) {
  std::vector<ExpertGuess> missing;
  std::ranges::copy_if(guesses, std::back_inserter(missing),
                       [&](const ExpertGuess& guess) { return !table_.find(guess.layer, guess.use.id); });
  host_->expect_after_request(missing);
}

void DeviceStore::set_heats(int layer, std::span<const ExpertUse> uses) {
  table_.set_heats(layer, uses);
  if (!host_->table().holds_everything()) host_->set_heats(layer, uses);
}

void DeviceStore::raise_heats(double least) {
  table_.raise_heats(least);
  if (!host_->table().holds_everything()) host_->raise_heats(least);
}

void DeviceStore::open(int layer, std::span<const ExpertUse> uses, CountLeftInRam count_left) {
  write_back_.finish();
  fence_kernels();
  layer_ = layer;
  uses_.assign(uses.begin(), uses.end());
  count_left_ = std::move(count_left);
  misses_.clear();
  for (const ExpertUse& use : uses) {
    const std::optional<int> slot = table_.find(layer, use.id);
    if (!slot) {
      misses_.push_back(use);
      continue;
    }
    table_.pin(*slot, use.heat);
    const bool was_prefetched = std::ranges::find(prefetched_, *slot, &Held::slot) != prefetched_.end();
    (was_prefetched ? incoming_ : hits_).push_back({use.id, *slot});
  }
  release(prefetched_);
  counts_.hits += hits_.size();
  counts_.misses += uses.size() - hits_.size();
  host_request_.emplace(*host_, layer, misses_);
  const auto write_back = [&](size_t misses) {
    write_back_.start(layer, misses, [&](Ref<const std::byte> slot) { pin_host_slot(slot); });
  };
  const bool evicts_many = misses_.size() > WriteBack::kUsualWindow / 2;
  if (evicts_many) {
    write_back(misses_.size());
    write_back_.finish();
  }
  // While the hits are pinned, so that no copy has to wait for their kernels.
  if (host_->has_group_ready()) {
    await_arrivals();
    copy_arrivals();
  }
  if (!evicts_many) write_back(0);
}

ExpertGroup DeviceStore::next() {
  release(delivered_);
  views_.clear();
  if (!hits_.empty()) {
    delivered_.swap(hits_);
  } else {
    if (incoming_.empty() && arrived_.empty() && left_in_ram_.empty()) await_arrivals();
    copy_arrivals();
    // The CPU works while the copies are under way.
    if (!left_in_ram_.empty()) {
      views_.swap(left_in_ram_);
      return {views_, true};
    }
    device_.queue_after(uploads_);
    delivered_.swap(incoming_);
  }
  for (const Held& held : delivered_) {
    views_.push_back({held.id, table_.place(held.slot)});
    being_read_.push_back(held.slot);
  }
  return {views_};
}

void DeviceStore::close() noexcept {
  finish_uploads();
  release(hits_);
  release(incoming_);
  release(delivered_);
  arrived_.clear();
  left_in_ram_.clear();
  host_request_.reset();
  write_back_.note_uses(layer_, uses_);
}

// The coldest are the least worth a slot, so those are the ones to stay in RAM.
void DeviceStore::await_arrivals() {
  if (!host_request_) return;
  // The copies of the last group read RAM that this one may reuse.
  if (!host_->has_read_everything()) device_.wait(uploads_);
  const std::span<const ExpertView> group = host_request_->wait_next().experts;
  arrived_.assign(group.begin(), group.end());
  const size_t left = count_left_ ? count_left_(group.size()) : 0;
  if (left == 0) return;
  std::ranges::sort(arrived_, std::greater(), [&](const ExpertView& view) { return use_of(view).heat; });
  left_in_ram_.assign(arrived_.rbegin(), arrived_.rbegin() + static_cast<ptrdiff_t>(left));
  arrived_.resize(arrived_.size() - left);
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
  if (std::ranges::find_first_of(targets, being_read_, {}, &Held::slot) != targets.end()) fence_kernels();
  std::vector<Upload> uploads;
  for (const ExpertView& view : views) {
    pin_host_slot(view.blob);
    uploads.push_back(
        {table_.place(targets[uploads.size()].slot), {view.blob.on_host(), source_.expert_layout(layer).bytes}});
  }
  if (!uploads.empty()) uploads_ = device_.upload(uploads, kernels_);
} catch (...) {
  for (const Held& target : targets) table_.forget(target.slot);
  throw;
}

void DeviceStore::fence_kernels() {
  kernels_ = device_.mark();
  being_read_.clear();
}

void DeviceStore::pin_host_slot(Ref<const std::byte> blob) {
  const SlotTable& host = host_->table();
  const int slab_slots = static_cast<int>(divide_up(kSlabBytes, host.sizes().largest()));
  const int first = host.sizes().slots_in(blob.offset, host.size()) / slab_slots * slab_slots;
  if (pinned_slabs_.contains(first)) return;
  pinned_slabs_[first] = device_.pin({host.address(first), host.address(std::min(first + slab_slots, host.size()))});
}

void DeviceStore::release(std::vector<Held>& experts) {
  for (const Held& held : experts) table_.unpin(held.slot);
  experts.clear();
}

void DeviceStore::finish_uploads() noexcept {
  try {
    device_.wait(uploads_);
  } catch (const std::exception&) {
    // A failed device reports the same error at its next operation.
  }
  release(prefetched_);
}

// Afterwards no copy is under way.
void DeviceStore::settle() noexcept {
  finish_uploads();
  write_back_.finish();
}

}  // namespace sluice
