#pragma once

#include <deque>
#include <memory>
#include <thread>

#include "base/timeline.h"
#include "draft/drafter.h"
#include "engine/memory/model_memory.h"
#include "engine/memory/placement.h"
#include "model/batch.h"

namespace sluice {

class Decoder;
class LearnedDrafter;

struct DraftCounts {
  uint64_t drafted = 0;
  uint64_t accepted = 0;
};

// A loaded model that keeps within its memory plan. One thread uses it at a time.
class Engine {
 public:
  // In a pass that checks drafts. Beyond this, sharing the weights gains next to nothing.
  static constexpr int kMostCheckedRows = 64;

  // `source` must outlive the engine, and `options` must be those that `placement` was chosen for.
  Engine(const ModelSource& source, Placement placement, const EngineOptions& options);
  ~Engine();

  const Placement& placement() const { return placement_; }
  Sequence& sequence(int index = 0) { return sequences_.at(index); }
  const std::shared_ptr<MemoryPool>& pool() const { return pool_; }
  // Null for a dense model.
  const ExpertRunner* experts() const { return experts_.get(); }
  StoreCounts counts() const { return experts_ ? experts_->counts() : StoreCounts{}; }
  const ActivitySeconds& seconds() const { return timeline_.seconds(); }

  // How often the passes have chosen each expert, by layer and then expert.
  std::span<const uint32_t> expert_uses() const { return experts_ ? experts_->uses() : std::span<const uint32_t>(); }
  // Caches an expert that earlier runs chose `uses` times, and evicts none. False if the cache is full.
  bool warm(int index, uint32_t uses) { return experts_ && experts_->warm(index, uses); }
  // Reads one more expert into the RAM behind a GPU, if that has room for all. False if nothing is left to do.
  bool fill_ram();

  // One pass over at most the plan's chunk of rows, or one row for each sequence. False if it was cancelled.
  bool step(const Batch& batch);
  // A batch of one entry of any length, in as many passes as it takes. The passes before a cancelled one
  // have still filled their save points.
  bool run(const Batch& batch);

  // The learned one, or null.
  Drafter* drafter();
  // Whether these sequences can each have `count` tokens drafted and checked.
  bool has_room_to_draft(const Drafter& drafter, std::span<const Sequence* const> sequences, int count) const;
  // There must be room.
  std::vector<int32_t> draft(Drafter& drafter, Sequence& sequence, const DraftRequest& request);

  // How many of `remaining` tokens the next pass should take, at most `most`. 0 if the other sequences leave no room.
  int next_chunk(const Sequence& sequence, size_t remaining, int most) const;
  // Whether sequences of these lengths, and no others, leave room for a pass of `rows`, and for encoding an image.
  bool holds(std::span<const int> lengths, int rows, bool with_image = false) const;
  // Gives a sequence the memory for `length` tokens, and keeps the pages that it has. It then awaits a restore().
  void resize(Sequence& sequence, int length);

  // With an automatic budget, gives other programs as much of the expert cache in RAM as they need, or takes it back.
  // Passes do so by themselves; an idle engine's owner should now and then, if `can_yield_memory()`.
  void follow_memory_pressure() { memory_.follow_pressure(); }
  bool can_yield_memory() const { return memory_.can_yield(); }

  // For an engine that shares its pool.
  void set_busy(bool is_busy) { memory_.is_busy = is_busy; }
  bool holds_up_others() const { return pool_->is_busy_besides(memory_) || pool_->turns().is_awaited(); }
  bool is_crowded() const { return pool_->member_count() > 1; }
  bool make_way() const { return make_way_ && make_way_(); }

  // Why the device can do no more work, as after a GPU has fallen off the bus. Empty if it can.
  std::string find_device_fault();

  const StateLayout& state_layout() const { return state_layout_; }
  int sequence_count() const { return static_cast<int>(sequences_.size()); }
  // Any thread may ask for this one.
  int expert_slots() const { return memory_.last_slots(); }
  size_t sequence_bytes() const { return memory_.sequence_bytes(); }
  size_t held_workspace_bytes() const { return memory_.held_workspace_bytes(); }

 private:
  void open_experts(const EngineOptions& options);
  void load_drafter(const EngineOptions& options);
  const ModelConfig* drafter_config() const;
  void check(const Batch& batch) const;
  std::optional<EmbeddedPictures> embed_pictures(const Batch& batch);
  size_t bytes_with(const Sequence& sequence, int length) const;
  bool is_resident() const { return experts_ && experts_->is_resident(); }

  const ModelSource& source_;
  Placement placement_;
  const MemoryPlan& plan_;
  Device& device_;
  StateLayout state_layout_;
  int max_rows_;
  Timeline timeline_;
  std::deque<Sequence> sequences_;
  std::shared_ptr<MemoryPool> pool_;
  std::function<bool()> make_way_;
  ModelMemory memory_;
  std::unique_ptr<ExpertRunner> experts_;
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<ExpertRunner> drafter_experts_;
  std::unique_ptr<LearnedDrafter> drafter_;
};

}  // namespace sluice
