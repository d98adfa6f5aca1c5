// What only Vulkan has: caches made of several allocations, work cut into submissions, and kernels for each precision.

#include <algorithm>
#include <cmath>

#include "backend/backend_test.h"
#include "backend/vulkan/grid.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"
#include "model/state_layout.h"
#include "support/devices.h"
#include "support/random_matrix.h"

namespace sluice {
namespace {

class VulkanTest : public BackendTest {
 protected:
  std::vector<std::byte> noise_bytes(size_t count) {
    std::vector<std::byte> bytes(count);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_());
    return bytes;
  }

  std::vector<std::byte> read_bytes(Ref<const std::byte> source, size_t count) {
    std::vector<std::byte> bytes(count);
    device_->read(bytes, source);
    return bytes;
  }
};

// Each level has its own kernel for these, and shares with the plain one how it reads the types.
TEST_P(VulkanTest, MultipliesAtBothPrecisionsWhateverTheInputsSize) {
  constexpr int kTokens = 70, kRows = 75, kColumns = 256;
  begin(kTokens);
  Table inputs = noise_table(kTokens, kColumns);
  // Both ends are outside what a half holds.
  for (float& value : inputs[1]) value *= 1e9F;
  for (float& value : inputs[69]) value *= 1e-9F;
  inputs[2].assign(kColumns, 0);
  const Rows in = upload_rows(inputs);
  for (const char* name : {"affine4-g64-bf16", "subscaled-affine2-g16-f16"}) {
    const RandomMatrix weights(Format::from_name(name).value(), kRows, kColumns, 2);
    const Projection projection = Projection::of({{weights.matrix, upload(weights.panels)}});
    for (const auto& [precision, most_error] : {std::pair{Precision::kFine, 1e-4}, {Precision::kCoarse, 2e-2}}) {
      const Rows out = poisoned_rows(kTokens, kRows), alone = poisoned_rows(1, kRows);
      ops_->linear(projection, in.with(precision), out, Write::kSet);
      const Table actual = download(out);
      EXPECT_EQ(actual[2], std::vector<float>(kRows, 0));
      for (const int row : {0, 1, 45, 69}) {
        std::vector<double> expected(kRows);
        for (int i = 0; i < kRows * kColumns; ++i)
          expected[i / kColumns] += weights.values[i] * inputs[row][i % kColumns];
        EXPECT_LT(relative_error(actual[row], expected), most_error) << name << ", row " << row;
        ops_->linear(projection, in.slice(row, 1).with(precision), alone, Write::kSet);
        EXPECT_EQ(download(alone)[0], actual[row]);
      }
    }
  }
}

TEST_P(VulkanTest, MatricesGiveTheSameBitsJoinedOrApartAndAtAnyColumn) {
  constexpr int kTokens = 5, kRows = 64, kColumns = 256;
  begin(kTokens);
  const Rows in = upload_rows(noise_table(kTokens, kColumns));
  for (const Format format : {Format::from_name("affine4-g64-bf16").value(), Format{FloatType::kF32}}) {
    const RandomMatrix first(format, kRows, kColumns, 2), second(format, 3, kColumns, 3);
    std::vector<std::byte> both = first.panels;
    both.insert(both.end(), second.panels.begin(), second.panels.end());
    const Ref<std::byte> joined = upload(both), apart = upload(second.panels);
    const auto multiply = [&](Ref<std::byte> second_panels, int first_column) {
      const Rows out = poisoned_rows(kTokens, first_column + kRows + 3);
      ops_->linear(Projection::of({{first.matrix, joined}, {second.matrix, second_panels}}), in,
                   out.columns(first_column, kRows + 3), Write::kSet);
      Table results = download(out);
      for (std::vector<float>& row : results) row.erase(row.begin(), row.begin() + first_column);
      return results;
    };
    const Table expected = multiply(apart, 0);
    EXPECT_EQ(multiply(joined + first.matrix.bytes, 0), expected);
    EXPECT_EQ(multiply(apart, 1), expected);
  }
}

TEST_P(VulkanTest, WorkThatIsCutIntoSubmissionsGivesTheSameBits) {
  constexpr int kTokens = 2, kWidth = 16;
  const AttentionShape shape{.heads = 16, .kv_heads = 1, .head_size = kWidth, .window = 1};
  // With a window of one, a row's result is its own value. The host judges the work by the position alone.
  constexpr int kPosition = 1 << 27;
  config_.layers = {{.attention = shape}};
  const StateLayout layout(config_);
  Attention attention = layout.place({}, shape, layout.layers[0]);
  const Ref<std::byte> kv = upload(std::vector<std::byte>(attention.page_bytes));
  attention.page_bytes = 0;
  const Table rows = noise_table(kTokens, shape.in_width());
  const Rows rotation = upload_rows(Table(kTokens, {1, 0}));
  const auto run = [&](int position, bool is_recorded) {
    const Rows projected = upload_rows(rows), out = poisoned_rows(kTokens, shape.out_width());
    begin(kTokens, std::vector<Segment>{{{}, kv, position, 0, kTokens}});
    const auto step = [&] { ops_->attention(attention, {0, 1, 0, kTokens}, projected, rotation, out); };
    is_recorded ? ops_->replay(std::array{position}, step) : step();
    return download(out);
  };
  const Table whole = run(0, false);
  EXPECT_NEAR(whole[1][0], rows[1][shape.v_start()], 1e-3);
  EXPECT_EQ(run(kPosition, false), whole);
  EXPECT_EQ(run(kPosition, true), whole);
}

TEST_P(VulkanTest, AStepIsCutAnewAsItsContextDoubles) {
  const Rows row = upload_rows({{1}});
  std::vector<int> recorded_at;
  for (const int position : {20, 4000, 5000, 8000, 200'000, 30}) {
    begin(1, std::vector<Segment>{{{}, {}, position, 0, 1}});
    ops_->replay(std::array{1}, [&] { recorded_at.push_back(position), ops_->scale(row, 2, row, Write::kSet); });
  }
  EXPECT_EQ(recorded_at, (std::vector{20, 5000, 200'000}));
  EXPECT_EQ(download(row)[0][0], 64);
}

TEST_P(VulkanTest, AttendsToManyFaintPositionsBesideASink) {
  constexpr int kTokens = 2000, kWidth = 16;
  const AttentionShape shape{.heads = 1, .kv_heads = 1, .head_size = kWidth, .scale = 1};
  config_.layers = {{.attention = shape}};
  const StateLayout layout(config_);
  // All but the first have a weight that is too small for a half, and they alone have a value.
  constexpr float kGap = 18;
  Table rows(kTokens, std::vector<float>(shape.in_width()));
  for (std::vector<float>& row : rows) row[0] = row[shape.v_start()] = 1;
  rows[0][shape.k_start()] = kGap, rows[0][shape.v_start()] = 0;
  const Rows projected = upload_rows(rows), rotation = upload_rows(Table(kTokens, {1, 0}));
  const Rows out = poisoned_rows(1, kWidth);
  const Attention attention = layout.place({}, shape, layout.layers[0]);
  const Ref<std::byte> kv = upload(std::vector<std::byte>(layout.kv_bytes(kTokens)));
  constexpr int kLast = kTokens - 1;
  begin(kLast, std::vector<Segment>{{{}, kv, 0, 0, kLast}});
  ops_->store_keys(attention, {0, 1, 0, kLast}, projected.slice(0, kLast), rotation.slice(0, kLast));
  begin(1, std::vector<Segment>{{{}, kv, kLast, 0, 1}});
  ops_->attention(attention, {0, 1, 0, 1}, projected.slice(kLast, 1), rotation.slice(kLast, 1), out);
  EXPECT_NEAR(download(out)[0][0] * (std::exp(kGap) + kLast) / kLast, 1, 2e-3);
}

TEST_P(VulkanTest, AttendsToPagesInSeveralAllocations) {
  constexpr int kTokens = 5 * kPagePositions;
  const AttentionShape shape{.heads = 2, .kv_heads = 1, .head_size = 16};
  config_.layers = {{.attention = shape}};
  const StateLayout layout(config_);
  const Table rows = noise_table(kTokens, shape.in_width());
  const Rows rotation = upload_rows(noise_table(kTokens, 16));
  const auto run = [&](size_t page_bytes) {
    Attention attention = layout.place({}, shape, layout.layers[0]);
    attention.page_bytes = page_bytes;
    const std::unique_ptr<Buffer> kv = device_->create_page_buffer(5 * page_bytes, page_bytes);
    const Rows projected = upload_rows(rows), out = poisoned_rows(kTokens, shape.out_width());
    for (int first = 0; first < kTokens; first += kPagePositions) {
      kv->resize((first / kPagePositions + 1) * page_bytes);
      begin(kPagePositions, std::vector<Segment>{{{}, start_of(*kv), first, 0, kPagePositions}});
      ops_->attention(attention, {0, 1, 0, kPagePositions}, projected.slice(first, kPagePositions),
                      rotation.slice(first, kPagePositions), out.slice(first, kPagePositions));
    }
    return download(out);
  };
  EXPECT_EQ(run(25 * kMiB), run(layout.page_bytes));
}

TEST_P(VulkanTest, ACacheKeepsItsSlotsAsItGrowsAndShrinks) {
  const std::array slot_bytes{30 * kMiB, 9 * kMiB + 4096, 5 * kMiB};
  const std::unique_ptr<Buffer> cache = device_->create_slot_buffer(kGiB, slot_bytes);
  std::vector<size_t> ends{0};
  std::vector<std::vector<std::byte>> marks;  // Of the end of each slot.
  constexpr size_t kMarkBytes = 1001;
  const auto mark_of = [&](size_t slot) { return start_of(*cache) + (ends[slot + 1] - kMarkBytes); };
  for (const size_t slots : {1, 2, 7, 5, 3, 4}) {
    while (ends.size() <= slots) ends.push_back(ends.back() + slot_bytes[(ends.size() - 1) % slot_bytes.size()]);
    cache->resize(ends[slots]);
    marks.resize(std::min(marks.size(), slots));
    while (marks.size() < slots) {
      marks.push_back(noise_bytes(kMarkBytes));
      device_->write(mark_of(marks.size() - 1), marks.back());
    }
    for (size_t slot = 0; slot < slots; ++slot) ASSERT_EQ(read_bytes(mark_of(slot), kMarkBytes), marks[slot]);
  }
  // The fourth slot starts an allocation.
  device_->clear(mark_of(2) + 1, kMarkBytes + 7);
  std::vector<std::byte> expected(kMarkBytes + 8);
  expected[0] = marks[2][0];
  EXPECT_EQ(read_bytes(mark_of(2), kMarkBytes + 8), expected);
}

TEST_P(VulkanTest, AStepIsRecordedAgainOnlyWhenItsMemoryHasMoved) {
  const std::unique_ptr<Buffer> workspace = device_->create_buffer(8 * kMiB),
                                kv = device_->create_page_buffer(kGiB, kMiB);
  int recordings = 0;
  const auto doubles = [&](float value) {
    const Rows row = Arena(start_of(*workspace)).rows(1, 1);
    device_->write(row.values, std::as_bytes(std::span(&value, 1)));
    ops_->replay(std::array{1}, [&] { ++recordings, ops_->scale(row, 2, row, Write::kSet); });
    return download(row)[0][0] == 2 * value;
  };
  workspace->renew(2 * kMiB);
  kv->resize(kMiB);
  EXPECT_TRUE(doubles(3));
  kv->resize(9 * kMiB);
  EXPECT_TRUE(doubles(5));
  EXPECT_EQ(recordings, 1);
  workspace->renew(8 * kMiB);
  EXPECT_TRUE(doubles(7));
  EXPECT_EQ(recordings, 2);
}

TEST_P(VulkanTest, CopiesMoreThanItsStagingMemoryHolds) {
  const std::vector<std::byte> bytes = noise_bytes(9 * kMiB + 3);
  const Ref<std::byte> written = upload(bytes), uploaded = arena_.take<std::byte>(bytes.size());
  const Upload one{uploaded, bytes};
  device_->queue_after(device_->upload({&one, 1}, device_->mark()));
  EXPECT_TRUE(read_bytes(written, bytes.size()) == bytes);
  EXPECT_TRUE(read_bytes(uploaded, bytes.size()) == bytes);
  std::vector<std::byte> downloaded(bytes.size());
  device_->wait(device_->download(downloaded, uploaded));
  EXPECT_TRUE(downloaded == bytes);
}

// As a server does that loads models on demand. NVIDIA's driver fails if it is unloaded each time.
TEST(vulkan_driver, CanBeLoadedAgainAndAgain) {
  if (!has_device("vulkan")) GTEST_SKIP() << kNoVulkan;
  for (int time = 0; time < 40; ++time) ASSERT_FALSE(kVulkanBackend.list().empty()) << time;
}

INSTANTIATE_TEST_SUITE_P(Each, VulkanTest,
                         testing::Combine(testing::Values("vulkan"), testing::Values(Path::kPrompt, Path::kDecode)),
                         [](const auto& info) {
                           return std::get<1>(info.param) == Path::kPrompt ? "vulkan_prompt" : "vulkan_decode";
                         });

TEST(VulkanGrid, ASubmissionGoesPastItsLimitOnlyToKeepTheGpuBusy) {
  const auto rows = [](int x, double row_work) { return vulkan::Grid{x, 500, 2, 500 * row_work}.rows_within(1000); };
  EXPECT_EQ(rows(1, 1), 500);
  EXPECT_EQ(rows(1, 10), 100);
  EXPECT_EQ(rows(64, 100), 10);
  EXPECT_EQ(rows(1, 100), 16);
  EXPECT_EQ(rows(1, 1000), 4);
  EXPECT_EQ(rows(1, 100'000), 1);
}

TEST(GpuChoice, PrefersTheLargestUsableCardAndHonoursAnIndex) {
  const Backend backend{"some"};
  const std::vector<ListedGpu> gpus{{"renderer", GpuKind::kSoftware, 64 * kGiB},
                                    {"laptop", GpuKind::kIntegrated, 32 * kGiB},
                                    {"small", GpuKind::kDiscrete, 4 * kGiB},
                                    {"large", GpuKind::kDiscrete, 8 * kGiB},
                                    {"old", GpuKind::kDiscrete, 16 * kGiB, "", "too old"}};
  const auto choose = [&](size_t count, std::optional<int> index = {}, bool is_unasked = false) {
    return choose_gpu(backend, std::span(gpus).first(count),
                      {.threads = test_threads(), .index = index, .is_unasked = is_unasked});
  };
  EXPECT_EQ(choose(5), 3);
  EXPECT_EQ(choose(2), 1);
  EXPECT_EQ(choose(1), 0);
  EXPECT_EQ(choose(5, 2), 2);
  EXPECT_THROW(choose(1, {}, true), Error);
  EXPECT_THROW(choose(5, 4), Error);
  EXPECT_THROW(choose(5, 5), Error);
  EXPECT_THROW(choose(0), Error);
}

TEST(GpuChoice, NamesMayHaveAnIndex) {
  for (const char* name : {"auto", "cpu", "cuda", "cuda:1", "vulkan", "vulkan:12"})
    EXPECT_TRUE(is_device_name(name)) << name;
  for (const char* name : {"", "cpu:0", "vulkan:", "vulkan:-1", "vulkan:1x", "vulkan:99999999999", ":0", "metal"})
    EXPECT_FALSE(is_device_name(name)) << name;
}

}  // namespace
}  // namespace sluice
