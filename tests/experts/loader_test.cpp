#include "experts/loader.h"

#include <cstring>
#include <map>
#include <numeric>

#include "base/region.h"
#include "support/devices.h"
#include "support/unit.h"

namespace sluice {
namespace {

// Large enough for many pieces. Each word of the file holds its own number.
class NumberedFileSource final : public ModelSource {
 public:
  static constexpr int kCount = 4;
  static constexpr size_t kBytes = 3 * kMiB + kDiskBlock, kWords = kBytes / sizeof(uint32_t);

  explicit NumberedFileSource(const std::filesystem::path& path)
      : ModelSource(nullptr, {.hidden_size = 16, .moe = {kCount, 2, 16}, .layers = {LayerSpec{.routed = true}}}) {
    expert_layouts_[0].bytes = expert_layouts_[0].slot_bytes = kBytes;
    HostRegion all(kCount * kBytes);
    all.resize(kCount * kBytes);
    auto* words = reinterpret_cast<uint32_t*>(all.data());
    std::iota(words, words + kCount * kWords, 0);
    OutputFile(path, kCount * kBytes).write(0, {all.data(), kCount * kBytes});
    file_.emplace(path);
  }

  static bool holds(int expert, const std::byte* slot) {
    std::vector<uint32_t> words(kWords);
    std::iota(words.begin(), words.end(), expert * kWords);
    return std::memcmp(words.data(), slot, kBytes) == 0;
  }

  bool is_packed() const override { return true; }
  void read_tensor(const Tensor&, Sink) const override { fail("only experts are read"); }
  void read_panel(const Tensor&, int, std::byte*) const override { fail("only experts are read"); }
  void read_expert(int, int, std::byte*) const override { fail("a planned read was short"); }
  std::vector<SlotRead> plan_reads(int /*layer*/, int expert) const override {
    return {{{&file_.value(), expert * kBytes, kMiB}, 0},
            {{&file_.value(), expert * kBytes + kMiB, kBytes - kMiB}, kMiB}};
  }

 private:
  std::optional<InputFile> file_;
};

class PacedLoader : public testing::Test {
 protected:
  using Source = NumberedFileSource;
  using enum ExpertLoader::Pace;

  void SetUp() override {
    if (!loader_->has_paces()) GTEST_SKIP() << "the system refuses io_uring";
    slots_.resize(Source::kCount * Source::kBytes);
  }

  std::byte* slot(int expert) const { return slots_.data() + expert * Source::kBytes; }
  void start(int expert, ExpertLoader::Pace pace) { loader_->start({0, expert, slot(expert), expert, pace}); }

  // Whether each read has brought its expert. Any other must have ended with an error.
  std::map<int, bool> end_reads(size_t count) {
    std::map<int, bool> arrived;
    while (arrived.size() < count) {
      loader_->wait();
      while (const std::optional<ExpertLoader::Outcome> outcome = loader_->collect()) {
        EXPECT_TRUE(arrived.emplace(outcome->slot, !outcome->error).second);
        EXPECT_EQ(Source::holds(outcome->slot, slot(outcome->slot)), !outcome->error);
      }
    }
    return arrived;
  }

  const ScratchFolder folder_;
  const Source source_{folder_.path() / "experts"};
  HostRegion slots_{Source::kCount * Source::kBytes};
  const std::unique_ptr<ExpertLoader> loader_ = make_expert_loader(source_, {test_threads()});
};

TEST_F(PacedLoader, EachPaceBringsTheWholeExpert) {
  start(0, kYielding), start(1, kAtOnce), start(2, kYielding), start(3, kInPieces);
  EXPECT_EQ(end_reads(4), (std::map<int, bool>{{0, true}, {1, true}, {2, true}, {3, true}}));
}

TEST_F(PacedLoader, AYieldingReadLetsALaterOneGoFirst) {
  start(0, kYielding), start(1, kInPieces);
  loader_->submit();
  EXPECT_EQ(loader_->give_up(0), Source::kBytes);
  EXPECT_EQ(loader_->give_up(1), 0);
  EXPECT_EQ(end_reads(2), (std::map<int, bool>{{0, false}, {1, true}}));
}

TEST_F(PacedLoader, AReadCanBeGivenUpHalfwayUnlessItWasHurried) {
  start(0, kYielding), start(1, kYielding);
  loader_->submit();
  start(2, kYielding);
  loader_->hurry(1), loader_->hurry(2);
  const size_t unread = loader_->give_up(0);
  EXPECT_GT(unread, 0);
  EXPECT_LT(unread, Source::kBytes);
  loader_->submit();
  EXPECT_EQ(loader_->give_up(1) + loader_->give_up(2), 0);
  EXPECT_EQ(end_reads(3), (std::map<int, bool>{{0, false}, {1, true}, {2, true}}));
}

}  // namespace
}  // namespace sluice
