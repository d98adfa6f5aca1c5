#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "backend/host_buffer.h"
#include "base/ranking.h"
#include "experts/device_store.h"
#include "experts/route_predictor.h"
#include "formats/open_model.h"
#include "formats/packed/packed.h"
#include "support/devices.h"
#include "support/unit.h"

namespace sluice {
namespace {

constexpr int kLayers = 3;
constexpr int kExperts = 40;

// Each expert's blob is filled with a byte of its own.
class FakeSource final : public ModelSource {
 public:
  explicit FakeSource(int layers = kLayers, int experts = kExperts)
      : ModelSource(
            nullptr,
            {.hidden_size = 16, .moe = {experts, 2, 16}, .layers = std::vector(layers, LayerSpec{.routed = true})}) {
    std::ranges::fill(expert_layouts_, ExpertLayout::make(config_, {}, {}, {}));
  }

  // The middle layer's experts become the largest.
  void vary_sizes() {
    for (const int layer : {1, 2})
      expert_layouts_[layer].bytes = expert_layouts_[layer].slot_bytes = (4 - layer) * kDiskBlock;
  }

  static std::byte filling(int layer, int expert) { return static_cast<std::byte>(1 + layer * kExperts + expert); }

  bool is_packed() const override { return false; }
  void read_tensor(const Tensor&, Sink) const override { fail("only experts are read"); }
  void read_panel(const Tensor&, int, std::byte*) const override { fail("only experts are read"); }
  void read_expert(int layer, int expert, std::byte* out) const override {
    if (expert == unreadable) fail("cannot read expert {}", expert);
    std::fill_n(out, expert_layouts_[layer].bytes, filling(layer, expert));
  }

  std::atomic<int> unreadable = -1;
  int damaged = -1;  // It is read, but fails its check.
};

// Spoils a slot at once, and fills it late and in any order. Half the time, finish() has to be called exactly once.
class UnrulyLoader final : public ExpertLoader {
 public:
  explicit UnrulyLoader(const FakeSource& source) : source_(source) {}

  bool has_paces() const override { return true; }

  void start(const Read& read) override {
    read.out[0] = std::byte{0};
    reads_.push_back(read);
  }

  void hurry(int slot) override { std::ranges::find(reads_, slot, &Read::slot)->pace = Pace::kInPieces; }

  size_t give_up(int slot) override {
    const auto read = std::ranges::find(reads_, slot, &Read::slot);
    if (read == reads_.end() || read->pace != Pace::kYielding || !given_up_.insert(slot).second) return 0;
    return source_.expert_layout(read->layer).bytes;
  }

  void wait() override {
    if (reads_.empty()) throw std::logic_error("waiting for a read that was never started");
    is_due_ = true;
  }

  std::optional<Outcome> collect() override {
    if (reads_.empty() || (!std::exchange(is_due_, false) && random_() % 4 != 0)) return std::nullopt;
    std::swap(reads_[random_() % reads_.size()], reads_.back());
    const Read read = reads_.back();
    reads_.pop_back();
    if (given_up_.erase(read.slot)) return Outcome{read.slot, std::make_exception_ptr(Error("given up"))};
    try {
      source_.read_expert(read.layer, read.expert, read.out);
    } catch (const Error&) {
      return Outcome{read.slot, std::current_exception()};
    }
    if (read.expert != source_.damaged && random_() % 2 == 0) return Outcome{read.slot};
    read.out[0] = ~read.out[0];
    return Outcome{read.slot, nullptr, true};
  }

  std::vector<std::exception_ptr> finish(std::span<const Read> reads) override {
    std::vector<std::exception_ptr> errors;
    for (const Read& read : reads) {
      read.out[0] = ~read.out[0];
      errors.push_back(read.expert == source_.damaged ? std::make_exception_ptr(Error("damaged")) : nullptr);
    }
    return errors;
  }

 private:
  const FakeSource& source_;
  std::vector<Read> reads_;
  std::set<int> given_up_;
  bool is_due_ = false;
  std::mt19937 random_{1};
};

std::unique_ptr<HostStore> make_host_store(const ModelSource& source, int slots,
                                           std::unique_ptr<ExpertLoader> loader = nullptr) {
  auto store = std::make_unique<HostStore>(
      source, std::make_unique<HostBuffer>(SlotSizes(source).bytes(slots)),
      loader ? std::move(loader) : std::make_unique<UnrulyLoader>(dynamic_cast<const FakeSource&>(source)));
  store->resize(slots);
  return store;
}

CountLeftInRam share_of_misses(double share) {
  if (share == 0) return nullptr;
  return [share](size_t misses) { return static_cast<size_t>(share * static_cast<double>(misses)); };
}

class StoreTest : public testing::TestWithParam<std::string> {
 protected:
  void make_store(int slots, int ram_slots = 3) {
    if (GetParam().ends_with("_mixed")) source_.vary_sizes();
    auto loader = GetParam() == "pool" ? make_expert_loader(source_, {test_threads(), false, false}) : nullptr;
    auto host = make_host_store(source_, kLayers * kExperts, std::move(loader));
    if (GetParam().starts_with("tended")) (tended_ = host.get())->set_tended(true);
    if (GetParam().starts_with("device")) {
      host->resize(ram_slots);
      store_ = std::make_unique<DeviceStore>(source_, *device_, kLayers * kExperts, std::move(host));
    } else {
      store_ = std::move(host);
    }
    store_->resize(slots);
  }

  // Checks that each expert comes exactly once, with its own bytes.
  void fetch(int layer, std::span<const ExpertUse> uses, double cpu_share = 0) {
    std::set<int> due;
    for (const ExpertUse& use : uses) due.insert(use.id);
    if (tended_) tended_->tend();
    ExpertRequest request(*store_, layer, uses, share_of_misses(cpu_share));
    for (auto group = request.wait_next(); !group.empty(); group = request.wait_next()) {
      if (tended_) tended_->tend();
      for (const ExpertView& view : group.experts) {
        ASSERT_EQ(due.erase(view.id), 1);
        ASSERT_TRUE(cpu_share > 0 || !group.is_left_in_ram);
        ASSERT_EQ(*view.blob.on_host(), FakeSource::filling(layer, view.id));
        ASSERT_EQ(view.blob.on_host()[source_.expert_layout(layer).bytes - 1], FakeSource::filling(layer, view.id));
      }
    }
    ASSERT_TRUE(due.empty());
  }

  std::vector<ExpertUse> random_uses() {
    std::vector<ExpertUse> uses = all_experts(source_.config(), 0);
    std::ranges::shuffle(uses, random_);
    uses.resize(1 + random_() % (random_() % 2 ? 4 : kExperts));
    for (ExpertUse& use : uses) use.heat = static_cast<double>(random_() % 100);
    return uses;
  }

  std::vector<ExpertGuess> random_guesses() {
    std::vector<ExpertGuess> guesses;
    for (const ExpertUse& use : random_uses()) guesses.push_back({static_cast<int>(random_() % kLayers), use, 1});
    return guesses;
  }

  FakeSource source_;
  std::unique_ptr<Device> device_ = open_test_device();
  std::unique_ptr<ExpertStore> store_;
  HostStore* tended_ = nullptr;
  std::mt19937 random_{2};
};

TEST_P(StoreTest, DeliversTheRightBytesThroughPrefetchesResizesAndDroppedRequests) {
  make_store(1, 9);
  for (int step = 0; step < 3000 && !HasFailure(); ++step) {
    const int layer = static_cast<int>(random_() % kLayers);
    if (random_() % 20 == 0) store_->resize(1 + static_cast<int>(random_() % (random_() % 2 ? 4 : 100)));
    if (random_() % 2 == 0) store_->prefetch(static_cast<int>(random_() % kLayers), random_uses());
    if (random_() % 2 == 0) store_->expect(random_guesses());
    if (random_() % 9 == 0) store_->set_heats(layer, random_uses());
    if (random_() % 30 == 0) store_->raise_heats(50);
    if (random_() % 5 == 0) {
      ExpertRequest dropped(*store_, layer, random_uses(), share_of_misses(0.4));
      if (random_() % 2 == 0) dropped.wait_next();
    }
    fetch(layer, random_uses(), step % 3 * 0.4);
  }
}

TEST_P(StoreTest, AFailedReadFailsItsRequestAndNoOther) {
  make_store(4);
  source_.unreadable = 7;
  store_->prefetch(0, std::vector<ExpertUse>{{7}});
  fetch(0, std::vector<ExpertUse>{{1}, {2}});
  for (int i = 0; i < 10; ++i)
    EXPECT_TRUE(fails_with("cannot read expert 7", [&] { fetch(0, all_experts(source_.config(), 0)); }));
  source_.unreadable = -1;
  fetch(0, all_experts(source_.config(), 0));
}

TEST_P(StoreTest, ADamagedExpertIsNeverDeliveredHoweverItCame) {
  if (GetParam() == "pool") GTEST_SKIP() << "its reads include the check";
  make_store(30, 20);
  source_.damaged = 7;
  for (int step = 0; step < 200; ++step) {
    store_->expect(std::vector<ExpertGuess>{{1, {7}, 1}, {1, {8}, 1}});
    fetch(0, std::vector<ExpertUse>{{8 + step % 32}});
    ASSERT_TRUE(fails_with("damaged", [&] { fetch(1, std::vector<ExpertUse>{{step % 7}, {7}, {8}}); }));
  }
}

TEST_P(StoreTest, ReadsGuessesOnlyIfTheyAreLikely) {
  make_store(30, 20);
  store_->expect(std::vector<ExpertGuess>{{1, {5}, 0.95F}, {1, {6}, 0.05F}});
  fetch(0, std::vector<ExpertUse>{{1}});
  const uint64_t bytes = source_.expert_layout(0).bytes + source_.expert_layout(1).bytes;
  EXPECT_EQ(store_->counts().disk_bytes, bytes);
  fetch(1, std::vector<ExpertUse>{{5}});
  EXPECT_EQ(store_->counts().disk_bytes, bytes);
}

TEST_P(StoreTest, EvictsTheColdestAndCountsHits) {
  make_store(2);
  for (const ExpertUse use : {ExpertUse{0, 5}, {1, 1}, {2, 3}, {0, 6}, {2, 4}}) fetch(0, {&use, 1});
  EXPECT_EQ(store_->counts().hits, 2);
  EXPECT_EQ(store_->counts().misses, 3);
  EXPECT_EQ(store_->counts().disk_bytes, 3 * source_.expert_layout(0).bytes);
}

TEST_P(StoreTest, IsResidentFromPreloadingUntilItShrinks) {
  make_store(kLayers * kExperts);
  EXPECT_FALSE(store_->resident(1).all);
  store_->preload();
  const ExpertSet set = store_->resident(1);
  ASSERT_TRUE(set.all);
  for (int id = 0; id < kExperts; ++id) EXPECT_EQ(*(set.all + id * set.stride).on_host(), FakeSource::filling(1, id));
  store_->resize(kLayers * kExperts - 1);
  EXPECT_FALSE(store_->resident(1).all);
  fetch(2, all_experts(source_.config(), 2));
}

TEST_P(StoreTest, ASlotForEachExpertHoldsThemAllInAnyOrder) {
  make_store(kLayers * kExperts);
  for (int step = 0; step < 100; ++step) fetch(static_cast<int>(random_() % kLayers), random_uses());
  for (int layer = 0; layer < kLayers; ++layer) fetch(layer, all_experts(source_.config(), layer));
  EXPECT_EQ(store_->counts().misses, kLayers * kExperts);
  EXPECT_EQ(SlotSizes(source_).bytes(kLayers * kExperts), source_.all_expert_bytes());
}

INSTANTIATE_TEST_SUITE_P(Each, StoreTest,
                         testing::Values("host", "pool", "device", "host_mixed", "device_mixed", "tended",
                                         "tended_mixed"),
                         [](const auto& info) { return info.param; });

class GpuStoreTest : public StoreTest {
 protected:
  void SetUp() override {
    if (!has_device(GetParam())) GTEST_SKIP() << kNoGpu;
    device_ = open_test_device(GetParam());
  }
};

// Nothing waits for the kernels that read the slots, as in a pass.
TEST_P(GpuStoreTest, CopiesNeitherOvertakeKernelsNorTrailThem) {
  for (const int ram_slots : {5, 50, kLayers * kExperts}) {
    auto host = make_host_store(source_, ram_slots);
    DeviceStore store(source_, *device_, kExperts, std::move(host));
    store.resize(kExperts);
    if (ram_slots == kLayers * kExperts) store.preload_host();
    const std::unique_ptr<Buffer> log = sized_buffer(*device_, kMiB);
    const auto first_float = [](Ref<const std::byte> at) { return Rows{at.as<float>(), 1, 1, 1}; };
    std::vector<std::byte> expected;
    for (int step = 0; step < 300; ++step) {
      const int layer = static_cast<int>(random_() % kLayers);
      if (random_() % 20 == 0) store.resize(1 + static_cast<int>(random_() % kExperts));
      if (random_() % 2 == 0) store.prefetch(step % 3 ? layer : 0, random_uses());
      if (random_() % 9 == 0) ExpertRequest(store, layer, random_uses()).wait_next();
      const std::vector<ExpertUse> uses = random_uses();
      const size_t end = expected.size() + sizeof(float) * uses.size();
      ExpertRequest request(store, layer, uses);
      for (auto group = request.wait_next(); !group.empty(); group = request.wait_next()) {
        for (const ExpertView& view : group.experts) {
          device_->ops().copy(first_float(view.blob), first_float(start_of(*log) + expected.size()));
          expected.insert(expected.end(), sizeof(float), FakeSource::filling(layer, view.id));
        }
      }
      ASSERT_EQ(expected.size(), end);
    }
    std::vector<std::byte> actual(expected.size());
    device_->read(actual, start_of(*log));
    EXPECT_TRUE(actual == expected) << ram_slots << " slots in RAM";
  }
}

TEST_P(GpuStoreTest, TheTwoCachesAddUp) {
  constexpr int kSlots = 80;  // Two thirds of the experts, on either side.
  auto host = make_host_store(source_, kSlots);
  DeviceStore store(source_, *device_, kSlots, std::move(host));
  store.resize(kSlots);
  for (int step = 0; step < 2000; ++step) {
    const int layer = step % kLayers;
    const int first = static_cast<int>(random_() % (kExperts - 1));
    const auto now = static_cast<double>(step);
    ExpertRequest request(store, layer, std::vector<ExpertUse>{{first, now}, {first + 1, now}});
    for (auto group = request.wait_next(); !group.empty(); group = request.wait_next()) {
      for (const ExpertView& view : group.experts) {
        std::byte found{};
        device_->read({&found, 1}, view.blob + (source_.largest_expert_bytes() - 1));
        ASSERT_EQ(found, FakeSource::filling(layer, view.id));
      }
    }
  }
  EXPECT_GT(store.counts().misses, 1000);
  EXPECT_EQ(store.counts().disk_bytes, kLayers * kExperts * source_.largest_expert_bytes()) << "each is read once";
}

// Asks for experts as the ExpertRunner does. Returns how many came from the disk.
uint64_t run_pass(ExpertStore& store, ExpertHeat& heat, const FakeSource& source, int tokens, std::mt19937& random) {
  const uint64_t before = store.counts().disk_bytes;
  const int experts = source.config().moe.experts;
  const auto all_heats = [&](int layer) {
    std::vector<ExpertUse> all(experts);
    for (int id = 0; id < experts; ++id) all[id] = heat.current(layer, id);
    return all;
  };
  if (tokens > 1) store.raise_heats(heat.heat_after(0, tokens));
  for (int layer = 0; layer < std::ssize(source.config().layers); ++layer) {
    if (tokens > 1) store.prefetch(layer, all_heats(layer));
    std::vector<int32_t> choices;
    for (int token = 0; token < tokens; ++token) {
      const auto first = static_cast<int32_t>(random() % (experts - 1));
      choices.insert(choices.end(), {first, first + 1});
    }
    const std::span<const ExpertUse> uses = heat.record(layer, choices, {});
    if (tokens > 1) store.set_heats(layer, all_heats(layer));
    ExpertRequest request(store, layer, uses);
    if (auto* host = dynamic_cast<HostStore*>(&store);
        host && tokens > 1 && layer + 1 < std::ssize(source.config().layers))
      host->prefetch_early(layer + 1, all_heats(layer + 1));
    while (!request.wait_next().empty()) {
    }
  }
  return (store.counts().disk_bytes - before) / source.largest_expert_bytes();
}

// The 35B's experts. The two caches together have a slot for each, and the one alone has two in five.
TEST(Stores, APromptReadsLittleMoreThanWhatIsNotCached) {
  constexpr int kAll = 40 * 256, kTokens = 1000;
  const FakeSource source(40, 256);
  const std::unique_ptr<Device> device = open_test_device();
  const std::unique_ptr<HostStore> alone = make_host_store(source, 4096);
  DeviceStore two(source, *device, 3700, make_host_store(source, kAll - 3700));
  two.resize(3700);
  for (const auto& [store, missing] : {std::pair<ExpertStore*, int>{alone.get(), kAll - 4096}, {&two, 0}}) {
    std::mt19937 random(1);
    ExpertHeat heat(40, 256, 2);
    EXPECT_GE(run_pass(*store, heat, source, kTokens, random), kAll);
    for (int turn = 0; turn < 3; ++turn) {
      for (int token = 0; token < 30; ++token) run_pass(*store, heat, source, 1, random);
      EXPECT_LT(run_pass(*store, heat, source, kTokens, random), missing + 400);
    }
  }
}

// Each of a prompt's first prefetches evicts an expert that a later layer has to read again.
TEST(Stores, ATendedPrefetchTakesSlotsOnlyAsTheDiskGetsToThem) {
  const FakeSource source(4, 256);
  const std::unique_ptr<HostStore> store = make_host_store(source, 512);
  for (const int layer : {2, 3}) {
    ExpertRequest request(*store, layer, all_experts(source.config(), layer));
    while (!request.wait_next().empty()) {
    }
  }
  const auto reads = [&] { return store->counts().disk_bytes / source.largest_expert_bytes() - 512; };
  store->set_tended(true);
  store->prefetch(0, all_experts(source.config(), 0));
  EXPECT_LE(reads(), 32);
  for (int call = 0; call < 10000; ++call) store->tend();
  EXPECT_EQ(reads(), 256);
}

TEST(DeviceStore, LeavesTheColdestMissesInRam) {
  const FakeSource source;
  const std::unique_ptr<Device> device = open_test_device();
  auto host = make_host_store(source, kLayers * kExperts);
  DeviceStore store(source, *device, 2, std::move(host));
  store.resize(2);
  store.preload_host();
  const auto left_to_cpu = [&](const std::vector<ExpertUse>& uses) {
    std::set<int> ids;
    ExpertRequest request(store, 0, uses, share_of_misses(0.5));
    for (auto group = request.wait_next(); !group.empty(); group = request.wait_next()) {
      for (const ExpertView& view : group.experts) {
        if (group.is_left_in_ram) ids.insert(view.id);
      }
    }
    return ids;
  };
  EXPECT_EQ(left_to_cpu({{0, 1}}), std::set<int>{});
  EXPECT_EQ(left_to_cpu({{0, 0}, {2, 3}, {3, 9}, {4, 8}, {5, 2}}), (std::set{2, 5}));
  EXPECT_EQ(left_to_cpu({{6, 1}}), std::set<int>{});
}

INSTANTIATE_TEST_SUITE_P(Each, GpuStoreTest, testing::Values("cpu", "cuda", "vulkan"),
                         [](const auto& info) { return info.param; });

TEST(ExpertHeat, APromptLeavesWhatDecodingItWould) {
  const std::vector<int32_t> choices{0, 1, 0, 2, 3, 1, 0, 3};
  ExpertHeat at_once(1, 4, 2);
  ExpertHeat one_by_one(1, 4, 2);
  EXPECT_EQ(at_once.record(0, choices, {}).size(), 4);
  for (size_t i = 0; i < choices.size(); i += 2) one_by_one.record(0, std::span(choices).subspan(i, 2), {});
  for (int id = 0; id < 4; ++id) EXPECT_NEAR(at_once.current(0, id).heat, one_by_one.current(0, id).heat, 1e-9);
  EXPECT_GT(at_once.current(0, 0).heat, at_once.current(0, 3).heat);
  EXPECT_GT(at_once.current(0, 3).heat, at_once.current(0, 1).heat);
}

TEST(ExpertHeat, ACancelledPassLeavesNoLayerBehind) {
  ExpertHeat heat(2, 4, 2);
  heat.record(0, std::vector<int32_t>(200, 0), {});
  heat.align_layers();
  for (const int layer : {0, 1}) heat.record(layer, std::vector<int32_t>{2, 3}, {});
  EXPECT_EQ(heat.current(0, 2).heat, heat.current(1, 2).heat);
}

TEST(DeviceStore, FillsRamInOrderAgainAfterItHasShrunk) {
  const FakeSource source;
  const std::unique_ptr<Device> device = open_test_device();
  auto owner = make_host_store(source, kLayers * kExperts);
  const HostStore& host = *owner;
  DeviceStore store(source, *device, 2, std::move(owner));
  store.resize(2);
  store.resize_host(10);
  EXPECT_FALSE(store.fill_host());
  for (int id = 0; id < 10; ++id) ExpertRequest(store, 2, std::vector<ExpertUse>{{id}}).wait_next();
  store.resize_host(kLayers * kExperts);
  while (store.fill_host()) {
  }
  const ExpertSet set = host.resident(2);
  ASSERT_TRUE(set.all);
  for (int id = 0; id < kExperts; ++id) EXPECT_EQ(*(set.all + id * set.stride).on_host(), FakeSource::filling(2, id));
}

TEST(ExpertHeat, ANearMissCountsForLessThanAUse) {
  const std::vector<float> logits{9, 8, 1, 7, 0, 0, 0, 0, 0, 0, 0, -1};
  ExpertHeat heat(1, 12, 2);
  EXPECT_EQ(heat.record(0, std::vector<int32_t>{0, 1}, {logits.data(), 1, 12, 12}).size(), 2);
  EXPECT_EQ(heat.near_misses().size(), 6);
  const std::vector<int> hottest_first{0, 1, 3, 2, 11};
  for (size_t i = 1; i < hottest_first.size(); ++i)
    EXPECT_GT(heat.current(0, hottest_first[i - 1]).heat, heat.current(0, hottest_first[i]).heat);
  EXPECT_EQ(heat.counts()[3], 0);
}

// The early logits have a constant error for each expert, and noise besides.
TEST(RoutePredictor, ItsChancesComeTrue) {
  constexpr int kAll = 64, kChosen = 4;
  std::mt19937 random(4);
  std::normal_distribution<float> normal;
  std::vector<float> offsets(kAll), early(kAll), actual(kAll);
  for (float& offset : offsets) offset = 2 * normal(random);
  const ExpertHeat heat(1, kAll, kChosen);
  RoutePredictor predictor(heat, 1, kAll, kChosen);
  struct {
    double guesses = 0, chances = 0, right = 0;
  } unsure, sure;
  for (int token = 0; token < 600; ++token) {
    for (int id = 0; id < kAll; ++id) {
      const float known = normal(random);
      early[id] = known + offsets[id], actual[id] = known + 0.3F * normal(random);
    }
    std::vector<ExpertGuess> guesses;
    predictor.predict(0, 1, {early.data(), 1, kAll, kAll}, guesses);
    predictor.learn(0, {actual.data(), 1, kAll, kAll});
    if (token < 100) continue;
    const float least = find_largest(actual, kChosen).back().value;
    for (const ExpertGuess& guess : guesses) {
      auto& kind = guess.chance > 0.7F ? sure : unsure;
      kind = {kind.guesses + 1, kind.chances + guess.chance, kind.right + (actual[guess.use.id] >= least)};
    }
  }
  EXPECT_GT(sure.guesses, 500 * 2);
  for (const auto& kind : {unsure, sure}) EXPECT_NEAR(kind.right / kind.guesses, kind.chances / kind.guesses, 0.12);
}

TEST(PackedExperts, AFileCutShortWhileInUseIsNamed) {
  const ScratchFolder folder;
  write_packed(*open_model(SLUICE_DEMO_CHECKPOINT), folder.path() / "packed", {});
  const std::unique_ptr<ModelSource> source = open_model(folder.path() / "packed");
  std::filesystem::resize_file(folder.path() / "packed" / kExpertsFile, source->largest_expert_bytes() + kDiskBlock);
  for (const bool allow_ring : {true, false}) {
    const auto owner = make_host_store(*source, 2, make_expert_loader(*source, {test_threads(), false, allow_ring}));
    HostStore& store = *owner;
    EXPECT_TRUE(fails_with("experts.bin is truncated",
                           [&] { ExpertRequest(store, 0, std::vector<ExpertUse>{{1}}).wait_next(); }));
    EXPECT_EQ(ExpertRequest(store, 0, std::vector<ExpertUse>{{0}}).wait_next().experts.size(), 1);
  }
}

}  // namespace
}  // namespace sluice
