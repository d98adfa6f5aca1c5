#include <random>

#include "engine/engine.h"
#include "formats/open_model.h"
#include "support/devices.h"
#include "support/unit.h"

namespace sluice {
namespace {

// Decodes seeded tokens in passes of one to three rows, and then one of more rows than can fetch for themselves.
std::vector<float> decode_in_small_passes(Engine& engine, int vocabulary, bool expects_no_streaming) {
  std::mt19937 random(1);
  std::vector<float> all;
  const auto keep = [&](const BatchEntry&, int, std::span<const float> logits) {
    all.insert(all.end(), logits.begin(), logits.end());
  };
  for (const int rows : {1, 1, 2, 3, 1, 17, 2, 1}) {
    std::vector<int32_t> tokens(rows);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random() % vocabulary);
    const BatchEntry entry{&engine.sequence(0), tokens, 1};
    const double before = engine.seconds()[Activity::kReadHandling];
    engine.step({Path::kDecode, {&entry, 1}, keep});
    if (expects_no_streaming && rows <= 3) {
      EXPECT_EQ(engine.seconds()[Activity::kReadHandling], before) << rows << " rows";
    }
  }
  return all;
}

TEST(FetchingSteps, ChangeNoBit) {
  if (!has_device("cuda")) GTEST_SKIP() << kNoGpu;
  const std::unique_ptr<ModelSource> source = open_model(SLUICE_DEMO_CHECKPOINT);
  const ModelConfig& config = source->config();
  const EngineOptions options{.device = "cuda", .cpu_experts = CpuExpertsChoice::kOff, .max_context = 64};
  Engine resident(*source, Placement::choose(*source, options), options);
  const std::vector<float> expected = decode_in_small_passes(resident, config.vocabulary, false);
  // With the first, a step has more misses than there are slots.
  for (const int slots : {3 * config.moe.per_token, config.total_experts() / 2}) {
    // No option leaves the GPU so few slots and RAM all of them.
    Placement placement = Placement::choose(*source, options);
    placement.plan.max_slots = slots;
    Engine engine(*source, std::move(placement), options);
    int filled = 0;
    while (engine.fill_ram()) ++filled;
    ASSERT_EQ(filled, config.total_experts());
    EXPECT_TRUE(decode_in_small_passes(engine, config.vocabulary, true) == expected) << slots << " slots";
    EXPECT_GT(engine.counts().misses, slots);
  }
}

}  // namespace
}  // namespace sluice
