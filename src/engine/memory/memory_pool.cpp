#include "engine/memory/memory_pool.h"

#include <algorithm>
#include <utility>

#include "base/os/system.h"
#include "engine/memory/memory_pressure.h"

namespace sluice {
namespace {

constexpr double kPressureCheckSeconds = 1;

// All of a budget but the core and what the caches, the sequences and the workspace share.
size_t fixed_bytes(const MemoryPlan& plan, MemoryPool::Tier tier) {
  const size_t on_device = plan.core_bytes() + plan.pool_bytes;
  if (tier == MemoryPool::Tier::kGpu) return plan.gpu ? plan.gpu->bytes - on_device : 0;
  return plan.host.bytes - plan.unused_bytes - (plan.gpu ? plan.ram_bytes : on_device);
}

}  // namespace

MemoryPool::Share::Share(MemoryPool& pool, size_t host_bytes, bool lasts) : pool_(pool), bytes_(host_bytes) {
  if (lasts ? !pool.has_room_for(*this) : bytes_ > pool.room_for(nullptr, Tier::kHost)) throw CrowdedOut();
  pool.claim(*this, Tier::kHost, bytes_);
}

MemoryPool::MemoryPool(const MemoryPlan& plan) : host_(plan.host), gpu_(plan.gpu) {
  host_.overhead_bytes = fixed_bytes(plan, Tier::kHost);
  if (gpu_) gpu_->overhead_bytes = fixed_bytes(plan, Tier::kGpu);
}

size_t MemoryPool::capacity(Tier tier) const {
  if (tier == Tier::kGrant) return grant_bytes_;
  const Budget budget = tier == Tier::kHost ? host_ : gpu_.value_or(Budget{});
  return subtract_or_zero(budget.bytes, budget.overhead_bytes);
}

size_t MemoryPool::held_bytes(Tier tier) const {
  size_t total = 0;
  for (const Member* member : members_) total += member->held_bytes(tier);
  return total;
}

HostMemory MemoryPool::as_if_alone(const HostMemory& measured) const {
  const auto alone = [&](size_t bytes) {
    return host_.overhead_bytes + subtract_or_zero(bytes, before_opening_.resident_bytes);
  };
  const size_t resident = alone(measured.resident_bytes);
  const bool has_new_peak = measured.peak_resident_bytes > before_opening_.peak_resident_bytes;
  return {resident, has_new_peak && is_empty() ? measured.peak_resident_bytes : 0,
          subtract_or_zero(host_.bytes + host_.left_to_others.value_or(0), resident)};
}

void MemoryPool::count_driver(size_t host_bytes) {
  host_.overhead_bytes += subtract_or_zero(host_bytes, driver_bytes_);
  driver_bytes_ = std::max(driver_bytes_, host_bytes);
}

void MemoryPool::adopt_budgets(const MemoryPlan& plan) {
  if (plan.host.bytes > host_.bytes) {
    if (!is_empty()) throw CrowdedOut();
    host_.bytes = plan.host.bytes;
    host_.left_to_others = plan.host.left_to_others;
  }
  if (plan.grant_bytes && held_bytes(Tier::kGrant) == 0) grant_bytes_ = *plan.grant_bytes;
  if (!plan.gpu) return;
  if (held_bytes(Tier::kGpu) == 0) gpu_ = plan.gpu;
  if (plan.gpu->bytes > gpu_.value().bytes) throw CrowdedOut();
}

size_t MemoryPool::own_overhead(const MemoryPlan& plan, Tier tier) const {
  const Budget budget = tier == Tier::kHost ? host_ : gpu_.value_or(Budget{});
  return subtract_or_zero(fixed_bytes(plan, tier), budget.overhead_bytes);
}

bool MemoryPool::has_room_for(const Member& newcomer) const {
  return std::ranges::all_of(kTiers, [&](Tier tier) {
    const auto wish = [tier](const Member& member) {
      return subtract_or_zero(member.useful_bytes(tier), member.least_bytes(tier));
    };
    size_t largest_wish = wish(newcomer);
    for (const Member* member : members_) largest_wish = std::max(largest_wish, wish(*member));
    return newcomer.least_bytes(tier) + largest_wish <= room_for(&newcomer, tier);
  });
}

size_t MemoryPool::room_for(const Member* member, Tier tier) const {
  size_t room = capacity(tier);
  for (const Member* other : members_) {
    if (other != member) room = subtract_or_zero(room, other->least_bytes(tier));
  }
  return room;
}

// Two models that ran in turn would otherwise empty each other's cache in every turn.
size_t MemoryPool::kept_bytes(const Member& member, Tier tier) const {
  const size_t least = member.least_bytes(tier);
  if (!member.is_busy) return least;
  const auto busy = std::max<size_t>(2, std::ranges::count(members_, true, &Member::is_busy));
  return std::clamp(member.held_bytes(tier), least, least + room_for(nullptr, tier) / busy);
}

size_t MemoryPool::left_to_others(const Member& member, Tier tier) const {
  size_t bytes = yielded_bytes(tier);
  for (const Member* other : members_) {
    if (other != &member) bytes += kept_bytes(*other, tier) - other->least_bytes(tier);
  }
  return bytes;
}

void MemoryPool::claim(Member& member, Tier tier, size_t bytes) {
  leave(member);
  size_t total = bytes + yielded_bytes(tier) + held_bytes(tier);
  for (const bool spares_the_busy : {true, false}) {
    for (Member* other : members_) {
      if (total <= capacity(tier)) break;
      const size_t held = other->held_bytes(tier);
      const size_t floor = spares_the_busy ? kept_bytes(*other, tier) : 0;
      other->shrink_to(tier, std::max(floor, subtract_or_zero(held, total - capacity(tier))));
      total -= held - other->held_bytes(tier);
    }
  }
  members_.push_back(&member);
}

bool MemoryPool::is_busy_besides(const Member& member) const {
  return std::ranges::any_of(members_, [&](const Member* other) { return other != &member && other->is_busy; });
}

bool MemoryPool::is_pressure_check_due() const { return since_pressure_check_.seconds() >= kPressureCheckSeconds; }

bool MemoryPool::check_pressure() {
  since_pressure_check_ = {};
  const size_t bytes = bytes_to_yield(host_, resident_bytes() + available_memory_bytes(), yielded_bytes_);
  return std::exchange(yielded_bytes_, bytes) != bytes;
}

}  // namespace sluice
