#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>

#include "engine/memory/memory_pool.h"
#include "experts/expert_runner.h"

namespace sluice {

// One model's part of a pool. Its sequences, its workspace and an image take what they need, and its expert cache has
// the rest. Memory is given up before it is taken elsewhere, so the total never passes the pool.
class ModelMemory final : public MemoryPool::Member {
 public:
  using Tier = MemoryPool::Tier;

  // All of it must outlive the memory.
  struct Model {
    const ModelConfig& config;
    const ModelConfig* drafter;
    Device& device;
    const MemoryPlan& plan;
    const std::deque<Sequence>& sequences;
  };

  // Claims room for the dense core and the caches, or throws CrowdedOut. No pass will be larger than one of `largest`.
  ModelMemory(std::shared_ptr<MemoryPool> pool, const Model& model, std::initializer_list<PassShape> largest);
  ~ModelMemory() override { pool_->leave(*this); }

  // The caches should start at these sizes, and are then handed over.
  int slots() const { return experts_ ? experts_->slots() : first_slots_; }
  int ram_slots() const { return ram_slots_; }
  // Any thread may ask.
  int last_slots() const { return last_slots_; }
  void manage(ExpertRunner& experts) { experts_ = &experts; }

  Ref<std::byte> workspace() const { return start_of(*workspace_); }
  size_t held_workspace_bytes() const { return workspace_bytes_; }
  size_t sequence_bytes() const;

  // In these, `sequence_bytes` is what all sequences will hold.
  bool fits(size_t sequence_bytes, PassShape shape, int slots) const;
  bool fits_an_image(size_t sequence_bytes) const { return spare_bytes(sequence_bytes) >= plan_.image_pool_bytes; }
  void make_room(size_t sequence_bytes, PassShape shape);
  // Lets go of the workspace that is kept for checking drafts.
  void start_prompt() { checking_bytes_ = 0; }

  // Of the host's memory.
  size_t most_for_an_image(size_t sequence_bytes) const;
  // The next make_room() gives the caches their slots back.
  void make_room_for_image(EncodingMemory needed);

  bool can_yield() const;
  void follow_pressure();

  size_t held_bytes(Tier tier) const override;
  size_t least_bytes(Tier tier) const override { return bytes_with(tier, least_workspace_bytes_, plan_.min_slots); }
  size_t useful_bytes(Tier tier) const override;
  void shrink_to(Tier tier, size_t bytes) override;

 private:
  bool is_device_tier(Tier tier) const { return std::ranges::count(device_tiers_, tier) > 0; }
  size_t overhead(Tier tier) const { return overhead_bytes_[static_cast<int>(tier)]; }
  size_t bytes_with(Tier tier, size_t workspace, int slots) const;
  size_t workspace_for(PassShape shape) const;
  size_t beyond_core(size_t sequence_bytes) const { return subtract_or_zero(sequence_bytes, plan_.recurrent_bytes); }
  // For the sequences, the workspace and the cache; and for the cache behind a GPU.
  size_t room_in(Tier tier) const;
  size_t room() const;
  size_t ram_room() const;
  size_t spare_bytes(size_t sequence_bytes) const;
  int slots_beside(size_t other_bytes) const;
  void resize(size_t other_bytes, size_t workspace, int slots);
  int ram_slots_in(size_t bytes) const;
  void fit_ram_cache(size_t beside_bytes);
  void resize_cache(int slots);
  void resize_ram_cache(int slots);

  std::shared_ptr<MemoryPool> pool_;
  Model model_;
  const MemoryPlan& plan_;
  const std::vector<Tier> device_tiers_;  // That the device's buffers count against.
  const size_t least_workspace_bytes_;
  std::array<size_t, MemoryPool::kTiers.size()> overhead_bytes_{};
  std::unique_ptr<Buffer> workspace_;
  size_t workspace_bytes_ = 0;
  size_t checking_bytes_ = 0;  // The most workspace that drafts have needed since the last prompt.
  ExpertRunner* experts_ = nullptr;
  int first_slots_ = 0;
  std::atomic<int> last_slots_ = 0;
  int ram_slots_ = 0;
};

}  // namespace sluice
