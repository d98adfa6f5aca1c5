#include "engine/engine.h"

#include <random>

#include "formats/open_model.h"
#include "support/devices.h"
#include "support/unit.h"

namespace sluice {
namespace {

using Logits = std::vector<std::vector<float>>;
using TokenSpan = std::span<const int32_t>;

// Every comparison here is of bits.
class EngineTest : public testing::TestWithParam<std::tuple<const char*, Path, bool>> {
 protected:
  void SetUp() override {
    const auto [device, path, streams] = GetParam();
    if (!has_device(device)) GTEST_SKIP() << kNoGpu;
    path_ = path;
    EngineOptions options{.device = device,
                          .cpu_experts = CpuExpertsChoice::kOff,
                          .threads = 2,
                          .max_context = 1024,
                          .chunk_rows = 400,
                          .sequences = 3,
                          .preload = true};
    if (streams) options.expert_cache_bytes = 5 * source_->largest_expert_bytes();
    engine_ = std::make_unique<Engine>(*source_, Placement::choose(*source_, options), options);
  }

  std::vector<int32_t> random_tokens(size_t count) {
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random_() % source_->config().vocabulary);
    return tokens;
  }

  Logits feed(Sequence& sequence, TokenSpan tokens, std::span<const SavePoint> save_points = {}) {
    Logits rows;
    const BatchEntry entry{&sequence, tokens, static_cast<int>(tokens.size()), save_points};
    EXPECT_TRUE(engine_->run({path_, {&entry, 1}, [&](const BatchEntry&, int, std::span<const float> logits) {
                                rows.emplace_back(logits.begin(), logits.end());
                              }}));
    EXPECT_EQ(rows.size(), tokens.size());
    return rows;
  }

  Logits feed_fresh(TokenSpan tokens, size_t from = 0) {
    engine_->sequence(0).reset();
    const Logits rows = feed(engine_->sequence(0), tokens);
    engine_->sequence(0).reset();
    return {rows.begin() + static_cast<ptrdiff_t>(from), rows.end()};
  }

  std::unique_ptr<ModelSource> source_ = open_model(SLUICE_DEMO_CHECKPOINT);
  std::unique_ptr<Engine> engine_;
  Path path_ = Path::kPrompt;
  std::mt19937 random_{1};
};

TEST_P(EngineTest, OtherRowsOfTheBatchChangeNothing) {
  const std::vector<std::vector<int32_t>> texts{random_tokens(300), random_tokens(40), random_tokens(90)};
  std::vector<Logits> together(3);
  const std::vector<std::array<size_t, 3>> steps{{1, 1, 1}, {270, 0, 60}, {1, 1, 1},
                                                 {1, 1, 1}, {2, 30, 0},   {25, 7, 27}};
  for (const std::array<size_t, 3>& lengths : steps) {
    std::vector<BatchEntry> entries;
    entries.reserve(3);
    for (int i = 0; i < 3; ++i) {
      entries.push_back({&engine_->sequence(i), TokenSpan(texts[i]).subspan(together[i].size(), lengths[i]), 1000});
    }
    ASSERT_TRUE(
        engine_->step({path_, entries, [&](const BatchEntry& entry, int position, std::span<const float> logits) {
                         Logits& rows = together[&entry - entries.data()];
                         EXPECT_EQ(position, rows.size());
                         rows.emplace_back(logits.begin(), logits.end());
                       }}));
  }
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(together[i] == feed_fresh(texts[i])) << "sequence " << i;
}

TEST_P(EngineTest, RejectedDraftTokensLeaveNoTrace) {
  const std::array texts{random_tokens(100), random_tokens(100)};
  const std::array plain{feed_fresh(texts[0]), feed_fresh(texts[1])};
  for (int i = 0; i < 2; ++i) feed(engine_->sequence(i), TokenSpan(texts[i]).first(50));
  // For each sequence, the draft tokens and how many of them are accepted. They cross a page's edge.
  using Draft = std::pair<int, int>;
  for (const auto& drafts : std::vector<std::array<Draft, 2>>{
           {{{3, 0}, {3, 3}}}, {{{15, 7}, {0, 0}}}, {{{9, 1}, {15, 15}}}, {{{7, 6}, {1, 0}}}, {{{0, 0}, {0, 0}}}}) {
    std::array<std::vector<int32_t>, 2> tokens;
    std::array<BatchEntry, 2> entries{};
    std::array<int, 2> ends{};
    for (int i = 0; i < 2; ++i) {
      const auto [drafted, right] = drafts[i];
      Sequence& sequence = engine_->sequence(i);
      tokens[i] = random_tokens(1 + drafted);
      std::copy_n(texts[i].begin() + sequence.length(), 1 + right, tokens[i].begin());
      entries[i] = {.sequence = &sequence, .tokens = tokens[i], .logit_rows = 1 + drafted, .draft_tokens = drafted};
      ends[i] = sequence.length() + 1 + right;
    }
    const auto compare = [&](const BatchEntry& entry, int position, std::span<const float> logits) {
      const size_t i = &entry - entries.data();
      EXPECT_TRUE(position >= ends[i] || std::ranges::equal(logits, plain[i][position])) << i << " at " << position;
    };
    const auto count_right = [&](const BatchEntry& entry) { return drafts[&entry - entries.data()].second; };
    ASSERT_TRUE(
        engine_->step({.path = path_, .entries = entries, .on_logits = compare, .count_accepted = count_right}));
    for (int i = 0; i < 2; ++i) ASSERT_EQ(engine_->sequence(i).length(), ends[i]);
  }
}

TEST_P(EngineTest, StateSavedAtAnyRowContinuesLikeAFreshRun) {
  const std::vector<int32_t> text = random_tokens(500);
  const Logits plain = feed_fresh(text);
  std::array<Snapshot, 5> snapshots;
  const std::vector<SavePoint> points{
      {500, &snapshots[0]}, {251, &snapshots[1]}, {250, &snapshots[2]}, {64, &snapshots[3]}, {1, &snapshots[4]}};
  Sequence& sequence = engine_->sequence(1);
  EXPECT_TRUE(feed(sequence, text, points) == plain);
  EXPECT_TRUE(sequence.save().recurrent == snapshots[0].recurrent);
  for (const SavePoint& point : points) {
    std::vector<int32_t> edited(text.begin(), text.begin() + point.length);
    for (const int32_t token : random_tokens(9)) edited.push_back(token);
    sequence.restore(*point.snapshot);
    ASSERT_EQ(sequence.length(), point.length);
    EXPECT_TRUE(feed(sequence, TokenSpan(edited).last(9)) == feed_fresh(edited, point.length)) << point.length;
  }
}

TEST_P(EngineTest, APassIsCancelledWithinALayerAndTheSequenceRestored) {
  const std::vector<int32_t> text = random_tokens(320);
  const Logits expected = feed_fresh(text, 20);
  Sequence& sequence = engine_->sequence(1);
  feed(sequence, TokenSpan(text).first(20));
  const Snapshot before = sequence.save();
  const BatchEntry entry{&sequence, TokenSpan(text).subspan(20)};
  int polls = 0;
  const auto run_for = [&](int allowed) {
    polls = 0;
    sequence.restore(before);
    return engine_->run({.path = path_, .entries = {&entry, 1}, .is_cancelled = [&] { return polls++ == allowed; }});
  };
  ASSERT_TRUE(run_for(-1));
  const int all_polls = polls;
  if (std::get<2>(GetParam())) {
    EXPECT_GE(all_polls, 4 * std::ssize(source_->config().layers));
  }
  // How many groups the experts come in varies from run to run.
  for (const int allowed : {0, all_polls / 4, all_polls / 2}) {
    EXPECT_FALSE(run_for(allowed));
    EXPECT_EQ(polls, allowed + 1);
    EXPECT_FALSE(sequence.is_intact());
    EXPECT_THROW(sequence.save(), std::logic_error);
  }
  sequence.restore(before);
  EXPECT_TRUE(feed(sequence, entry.tokens) == expected);
}

TEST_P(EngineTest, BadInputLeavesTheSequenceAsItWas) {
  Sequence& sequence = engine_->sequence(0);
  EXPECT_TRUE(fails_with("the context holds 1024", [&] { feed(sequence, random_tokens(1025)); }));
  EXPECT_TRUE(fails_with("token id -1", [&] { feed(sequence, std::vector<int32_t>{5, -1}); }));
  EXPECT_TRUE(sequence.is_intact());
  EXPECT_EQ(sequence.length(), 0);
}

INSTANTIATE_TEST_SUITE_P(Each, EngineTest,
                         testing::Combine(testing::Values("cpu", "shared", "cuda", "vulkan"),
                                          testing::Values(Path::kPrompt, Path::kDecode), testing::Bool()),
                         [](const auto& info) {
                           return fmt::format("{}_{}_{}", std::get<0>(info.param),
                                              std::get<1>(info.param) == Path::kPrompt ? "prompt" : "decode",
                                              std::get<2>(info.param) ? "streamed" : "resident");
                         });

}  // namespace
}  // namespace sluice
