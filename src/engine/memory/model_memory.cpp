#include "engine/memory/model_memory.h"

#include <algorithm>

#include "base/error.h"

namespace sluice {
namespace {

// A smaller expert cache would help no other program.
constexpr size_t kLeastToYield = 64 * kMiB;
// Beside other models, one keeps at least a third of the cache that it would have alone.
constexpr int kLeastUsefulShare = 3;

std::vector<MemoryPool::Tier> device_tiers_of(const MemoryPlan& plan) {
  using enum MemoryPool::Tier;
  if (plan.gpu) return {kGpu};
  if (plan.grant_bytes) return {kHost, kGrant};
  return {kHost};
}

}  // namespace

ModelMemory::ModelMemory(std::shared_ptr<MemoryPool> pool, const Model& model, std::initializer_list<PassShape> largest)
    : pool_(std::move(pool)),
      model_(model),
      plan_(model.plan),
      device_tiers_(device_tiers_of(plan_)),
      least_workspace_bytes_(workspace_for({1})) {
  size_t most = 0;
  for (const PassShape shape : largest) most = std::max(most, workspace_for(shape));
  workspace_ = model.device.create_buffer(most);

  pool_->adopt_budgets(plan_);
  overhead_bytes_ = {pool_->own_overhead(plan_, Tier::kHost), pool_->own_overhead(plan_, Tier::kGpu)};
  if (!pool_->is_empty() && !pool_->has_room_for(*this)) throw CrowdedOut();
  last_slots_ = first_slots_ = std::max(plan_.min_slots, plan_.slots_in(room()));
  ram_slots_ = plan_.gpu ? ram_slots_in(ram_room()) : 0;
  for (const Tier tier : MemoryPool::kTiers) pool_->claim(*this, tier, held_bytes(tier));
}

size_t ModelMemory::room_in(Tier tier) const {
  // What a grant keeps from this model is still there for the others.
  const size_t planned = plan_.pool_bytes + (tier == Tier::kHost ? plan_.unused_bytes : 0);
  return std::min(planned, subtract_or_zero(pool_->room_for(this, tier), overhead(tier) + plan_.core_bytes()));
}

size_t ModelMemory::room() const {
  size_t bytes = SIZE_MAX;
  for (const Tier tier : device_tiers_) bytes = std::min(bytes, room_in(tier));
  return bytes;
}

size_t ModelMemory::ram_room() const {
  const size_t fixed = overhead(Tier::kHost);
  return std::min(plan_.ram_bytes, subtract_or_zero(pool_->room_for(this, Tier::kHost), fixed));
}

size_t ModelMemory::held_bytes(Tier tier) const {
  return bytes_with(tier, workspace_bytes_, is_device_tier(tier) ? slots() : ram_slots_);
}

size_t ModelMemory::useful_bytes(Tier tier) const {
  const int alone = is_device_tier(tier) ? plan_.max_slots : plan_.ram_slots;
  return bytes_with(tier, least_workspace_bytes_, std::max(plan_.min_slots, alone / kLeastUsefulShare));
}

size_t ModelMemory::sequence_bytes() const {
  size_t total = 0;
  for (const Sequence& sequence : model_.sequences) total += sequence.held_bytes();
  return total;
}

bool ModelMemory::fits(size_t sequence_bytes, PassShape shape, int slots) const {
  return sequence_bytes + workspace_for(shape) + plan_.cache_bytes(slots) <= room() + plan_.recurrent_bytes;
}

void ModelMemory::make_room(size_t sequence_bytes, PassShape shape) {
  if (!fits(sequence_bytes, shape, plan_.min_slots))
    fail("a pass of {} rows does not fit the memory that the KV cache leaves", shape.rows);
  const size_t kv = beyond_core(sequence_bytes);
  size_t workspace = workspace_for(shape);
  // Drafts come and go from pass to pass, and slots that did so too would lose their experts each time.
  if (shape.checks_drafts) checking_bytes_ = std::max(checking_bytes_, workspace);
  const int slots_to_keep = experts_ && experts_->is_resident() ? plan_.total_experts : std::max(1, plan_.min_slots);
  if (plan_.slots_in(subtract_or_zero(room(), kv + checking_bytes_)) >= slots_to_keep)
    workspace = std::max(workspace, checking_bytes_);
  const int slots = slots_beside(kv + workspace);
  // A larger workspace from an earlier pass stays while nothing else wants its memory.
  if (kv + workspace_bytes_ + plan_.cache_bytes(slots) <= room()) workspace = std::max(workspace, workspace_bytes_);
  resize(kv, workspace, slots);
  fit_ram_cache(0);
}

size_t ModelMemory::most_for_an_image(size_t sequence_bytes) const {
  if (!plan_.gpu) return spare_bytes(sequence_bytes);
  return plan_.image_ram_bytes +
         subtract_or_zero(ram_room(), plan_.cache_bytes(plan_.min_slots) + HostRegion::kGranule);
}

void ModelMemory::make_room_for_image(EncodingMemory needed) {
  const size_t bytes = round_up(plan_.gpu ? needed.device_bytes : needed.host_bytes, plan_.granule);
  if (const size_t most = spare_bytes(sequence_bytes()); bytes > most) {
    fail("the image needs {} of memory, but the running conversations leave only {}; try again", describe_size(bytes),
         describe_size(most));
  }
  const size_t others = beyond_core(sequence_bytes()) + bytes;
  resize(others, 0, std::min(slots(), slots_beside(others)));
  fit_ram_cache(subtract_or_zero(needed.host_bytes, plan_.image_ram_bytes));
}

bool ModelMemory::can_yield() const {
  return pool_->yields_to_other_programs() &&
         plan_.slot_sizes.bytes(plan_.gpu ? plan_.ram_slots : plan_.max_slots) >= kLeastToYield;
}

void ModelMemory::follow_pressure() {
  if (!can_yield() || !pool_->check_pressure()) return;
  if (plan_.gpu) return fit_ram_cache(0);
  const size_t kv = beyond_core(sequence_bytes());
  resize(kv, workspace_bytes_, slots_beside(kv + workspace_bytes_));
}

void ModelMemory::shrink_to(Tier tier, size_t bytes) {
  if (held_bytes(tier) <= bytes) return;
  const auto for_cache = [&] { return subtract_or_zero(bytes, bytes_with(tier, workspace_bytes_, 0)); };
  if (!is_device_tier(tier)) {
    if (plan_.gpu && experts_) resize_ram_cache(std::min(ram_slots_, ram_slots_in(for_cache())));
    return;
  }
  // It holds nothing between passes.
  workspace_->renew(workspace_bytes_ = 0);
  resize_cache(std::min(slots(), std::max(plan_.min_slots, plan_.slots_in(for_cache()))));
}

size_t ModelMemory::bytes_with(Tier tier, size_t workspace, int slots) const {
  if (is_device_tier(tier))
    return overhead(tier) + plan_.core_bytes() + beyond_core(sequence_bytes()) + workspace + plan_.cache_bytes(slots);
  return tier == Tier::kHost ? overhead(tier) + round_up(plan_.slot_sizes.bytes(slots), HostRegion::kGranule) : 0;
}

size_t ModelMemory::workspace_for(PassShape shape) const {
  return workspace_bytes(model_.config, model_.device, shape, model_.drafter);
}

// Beside the smallest expert cache, and with no workspace.
size_t ModelMemory::spare_bytes(size_t sequence_bytes) const {
  return subtract_or_zero(room() + plan_.recurrent_bytes, sequence_bytes + plan_.cache_bytes(plan_.min_slots)) /
         plan_.granule * plan_.granule;
}

int ModelMemory::slots_beside(size_t other_bytes) const {
  size_t bytes = SIZE_MAX;
  for (const Tier tier : device_tiers_) {
    const size_t left = round_up(pool_->left_to_others(*this, tier), plan_.granule);
    bytes = std::min(bytes, subtract_or_zero(room_in(tier), other_bytes + left));
  }
  return std::max(plan_.min_slots, plan_.slots_in(bytes));
}

void ModelMemory::resize(size_t other_bytes, size_t workspace, int slots) {
  const size_t bytes = plan_.core_bytes() + other_bytes + workspace + plan_.cache_bytes(slots);
  for (const Tier tier : device_tiers_) pool_->claim(*this, tier, overhead(tier) + bytes);
  resize_cache(std::min(slots, this->slots()));
  workspace_->renew(workspace_bytes_ = workspace);
  resize_cache(slots);
}

void ModelMemory::resize_cache(int slots) {
  if (!experts_ || slots == experts_->slots()) return;
  experts_->resize(slots);
  last_slots_ = slots;
}

int ModelMemory::ram_slots_in(size_t bytes) const {
  const size_t whole = bytes / HostRegion::kGranule * HostRegion::kGranule;
  return std::max(plan_.min_slots, plan_.slot_sizes.slots_in(whole, plan_.ram_slots));
}

void ModelMemory::fit_ram_cache(size_t beside_bytes) {
  if (!plan_.gpu || !experts_) return;
  const int slots =
      ram_slots_in(subtract_or_zero(ram_room(), pool_->left_to_others(*this, Tier::kHost) + beside_bytes));
  pool_->claim(*this, Tier::kHost, bytes_with(Tier::kHost, 0, slots) + beside_bytes);
  resize_ram_cache(slots);
}

void ModelMemory::resize_ram_cache(int slots) {
  if (slots != ram_slots_) experts_->resize_ram(ram_slots_ = slots);
}

}  // namespace sluice
