#include "engine/memory/memory_pool.h"

#include "engine/engine.h"
#include "formats/open_model.h"
#include "support/unit.h"

namespace sluice {
namespace {

class MemoryPoolTest : public testing::Test {
 protected:
  // Its plan has this much for everything but the core.
  std::unique_ptr<Engine> load(size_t pool_bytes, const std::shared_ptr<MemoryPool>& pool = nullptr) {
    Placement placement = Placement::choose(*source_, options_);
    placement.plan = plan_;
    placement.plan.pool_bytes = pool_bytes;
    EngineOptions options = options_;
    options.pool = pool;
    return std::make_unique<Engine>(*source_, std::move(placement), options);
  }

  static std::vector<float> last_logits(Engine& engine) {
    const std::vector<int32_t> tokens{5, 80, 300, 41, 7, 200, 9};
    std::vector<float> result;
    const BatchEntry entry{&engine.sequence(), tokens};
    engine.sequence().reset();
    engine.run({Path::kPrompt, {&entry, 1}, [&](const BatchEntry&, int, std::span<const float> logits) {
                  result.assign(logits.begin(), logits.end());
                }});
    return result;
  }

  size_t held_bytes(const Engine& engine) const {
    return plan_.core_bytes() + subtract_or_zero(engine.sequence_bytes(), plan_.recurrent_bytes) +
           engine.held_workspace_bytes() + plan_.cache_bytes(engine.expert_slots());
  }

  std::unique_ptr<ModelSource> source_ = open_model(SLUICE_DEMO_CHECKPOINT);
  EngineOptions options_{
      .memory_bytes = kGiB, .device = kCpuBackend, .threads = 1, .max_context = 64, .draft = DraftChoice::kOff};
  MemoryPlan plan_ = Placement::choose(*source_, options_).plan;
  // A sequence and a pass.
  size_t working_bytes_ = 2 * plan_.granule;
  size_t least_bytes_ = working_bytes_ + plan_.cache_bytes(plan_.min_slots);
};

TEST_F(MemoryPoolTest, TheModelThatRunsTakesTheOthersMemory) {
  const size_t all_experts = plan_.cache_bytes(plan_.total_experts);
  ASSERT_GT(all_experts, plan_.cache_bytes(plan_.min_slots));
  const size_t pool_bytes = working_bytes_ + all_experts + plan_.core_bytes() + least_bytes_;
  const std::unique_ptr<Engine> first = load(pool_bytes);
  const std::vector<float> alone = last_logits(*first);
  std::unique_ptr<Engine> second = load(pool_bytes, first->pool());

  for (Engine* running : {second.get(), first.get(), second.get()}) {
    const Engine& idle = running == first.get() ? *second : *first;
    EXPECT_EQ(last_logits(*running), alone);
    EXPECT_EQ(running->expert_slots(), plan_.total_experts);
    EXPECT_EQ(idle.held_workspace_bytes(), 0);
    EXPECT_LE(held_bytes(*first) + held_bytes(*second), plan_.core_bytes() + pool_bytes);
  }
  second.reset();
  EXPECT_EQ(last_logits(*first), alone);
  EXPECT_EQ(first->expert_slots(), plan_.total_experts);
}

TEST_F(MemoryPoolTest, AModelThatDoesNotFitIsRefusedAndTheOtherRunsOn) {
  const std::unique_ptr<Engine> first = load(least_bytes_);
  const std::vector<float> before = last_logits(*first);
  EXPECT_TRUE(fails_with("too little memory for this one", [&] { load(least_bytes_, first->pool()); }));
  EXPECT_EQ(last_logits(*first), before);
}

constexpr MemoryPool::Tier kHost = MemoryPool::Tier::kHost;

// It needs 10 bytes, and caches in whatever more it can get.
struct GreedyMember final : MemoryPool::Member {
  size_t held_bytes(MemoryPool::Tier tier) const override { return tier == kHost ? bytes : 0; }
  size_t least_bytes(MemoryPool::Tier tier) const override { return tier == kHost ? 10 : 0; }
  size_t useful_bytes(MemoryPool::Tier tier) const override { return tier == kHost ? useful : 0; }
  void shrink_to(MemoryPool::Tier, size_t most) override { bytes = std::clamp<size_t>(most, 10, bytes); }
  void run(MemoryPool& pool, size_t most = SIZE_MAX) {
    bytes = std::min(most, pool.room_for(this, kHost) - pool.left_to_others(*this, kHost));
    pool.claim(*this, kHost, bytes);
  }

  size_t bytes = 10, useful = 10;
};

TEST_F(MemoryPoolTest, ABusyModelsShareOfTheBudgetDoesNotComeOutOfAGrant) {
  const size_t pool_bytes = working_bytes_ + plan_.cache_bytes(plan_.total_experts);
  plan_.grant_bytes = plan_.core_bytes() + pool_bytes;
  plan_.unused_bytes = plan_.pool_bytes - pool_bytes;
  const std::unique_ptr<Engine> engine = load(pool_bytes);
  GreedyMember on_the_cpu;
  on_the_cpu.is_busy = true;
  on_the_cpu.run(*engine->pool(), plan_.unused_bytes / 4);
  last_logits(*engine);
  EXPECT_EQ(engine->expert_slots(), plan_.total_experts);
  engine->pool()->leave(on_the_cpu);
}

TEST(MemoryPoolPolicy, TheLeastRecentlyUsedCacheGoesFirst) {
  MemoryPool pool(Budget{.bytes = 100});
  GreedyMember oldest, older, newest;
  oldest.run(pool, 40);
  older.run(pool, 40);
  newest.run(pool, 55);
  EXPECT_EQ(std::pair(oldest.bytes, older.bytes), std::pair(size_t{10}, size_t{35}));
}

TEST(MemoryPoolPolicy, BusyModelsSettleOnEqualShares) {
  MemoryPool pool(Budget{.bytes = 100});
  GreedyMember first, second;
  first.is_busy = second.is_busy = true;
  pool.claim(second, kHost, second.bytes);
  for (GreedyMember* running : {&first, &second, &first, &second}) running->run(pool);
  EXPECT_EQ(std::pair(first.bytes, second.bytes), std::pair(size_t{50}, size_t{50}));
  first.is_busy = false;
  second.run(pool);
  EXPECT_EQ(std::pair(first.bytes, second.bytes), std::pair(size_t{10}, size_t{90}));
}

TEST(MemoryPoolPolicy, ANewcomerMustLeaveEveryModelItsUsefulSize) {
  MemoryPool pool(Budget{.bytes = 100});
  GreedyMember large, small;
  large.useful = 90;
  large.run(pool);
  EXPECT_TRUE(pool.has_room_for(small));
  large.useful = 91;
  EXPECT_FALSE(pool.has_room_for(small));
}

}  // namespace
}  // namespace sluice
