#include "model/ngram_table.h"

#include <atomic>
#include <numeric>
#include <random>

#include "support/unit.h"

namespace sluice {
namespace {

// Wide rows, so that the cache holds only two thirds of them.
constexpr int kWidth = kMaxTableRowWidth, kRows = 6000, kHeads = 3;
using RowList = std::vector<int64_t>;

// Its values count up through the table.
class NumberedTable final : public ModelSource {
 public:
  explicit NumberedTable(const std::filesystem::path& path) : ModelSource(nullptr, {}) {
    config_.ngrams = {.heads = std::vector(kHeads, NgramHash::Head{0, kRows}), .row_width = kWidth};
    tensors_ = {{.matrix = make_matrix({FloatType::kF32}, kRows, kWidth), .role = Tensor::Role::kNgrams}};
    std::vector<float> values(1 + kRows * kWidth);  // One more in front, so that each row lies in two disk blocks.
    std::iota(values.begin(), values.end(), -1.0F);
    std::ofstream(path, std::ios::binary)
        .write(reinterpret_cast<const char*>(values.data()), std::ssize(std::as_bytes(std::span(values))));
    file_.emplace(path);
  }

  bool is_packed() const override { return false; }
  void read_tensor(const Tensor&, Sink) const override { fail("only rows are read"); }
  void read_panel(const Tensor&, int, std::byte*) const override { fail("only rows are read"); }
  void read_expert(int, int, std::byte*) const override { fail("only rows are read"); }

  std::optional<StoredRow> locate_row(const Tensor& part, int row) const override {
    ++reads;
    const auto arrange = [this, &part, row](const PlainRows& stored, int /*count*/, std::byte* panel) {
      if (row == damaged_row) {
        ++failures;
        fail("row {} is damaged", row);
      }
      for (int column = 0; column < part.matrix.columns; ++column)
        std::copy_n(stored.weights + column * sizeof(float), sizeof(float), panel + column * kLineBytes);
    };
    return StoredRow{
        {.weights = {&file_.value(), sizeof(float) * (1 + row * kWidth), sizeof(float) * kWidth}, .arrange = arrange}};
  }

  mutable std::atomic<int> reads = 0, failures = 0;
  std::atomic<int> damaged_row = -1;

 private:
  std::optional<InputFile> file_;
};

// The parameter is the number of threads.
class NgramTables : public testing::TestWithParam<int> {
 protected:
  static RowList run_of(int first, int tokens) {
    RowList rows(static_cast<size_t>(tokens) * kHeads);
    std::iota(rows.begin(), rows.end(), first);
    return rows;
  }

  // Runs a pass that takes `batch` tokens at a time.
  testing::AssertionResult delivers(const RowList& rows, int batch) {
    constexpr int kStride = kHeads * kWidth + 8;
    const int tokens = static_cast<int>(rows.size()) / kHeads;
    std::vector<float> out(static_cast<size_t>(tokens) * kStride), expected(kWidth);
    table_.start(rows);
    for (int first = 0; first < tokens; first += batch)
      table_.take(std::min(batch, tokens - first), kStride, &out[static_cast<size_t>(first) * kStride]);
    for (size_t i = 0; i < rows.size(); ++i) {
      std::iota(expected.begin(), expected.end(), static_cast<float>(rows[i] * kWidth));
      if (!std::equal(expected.begin(), expected.end(), &out[i / kHeads * kStride + i % kHeads * kWidth]))
        return testing::AssertionFailure() << "row " << i << " of " << rows.size() << " is wrong";
    }
    return testing::AssertionSuccess();
  }

  ScratchFolder folder_;
  NumberedTable source_{folder_.path() / "table"};
  ThreadPool threads_{GetParam()};
  Timeline timeline_{{}};
  NgramTable table_{source_, MemoryKind::kOwn, threads_, timeline_};
};

TEST_P(NgramTables, DeliverEachPassWhateverWasReadAheadOrLeftBehind) {
  std::mt19937 random(GetParam());
  const auto some_rows = [&] {
    RowList rows(kHeads * (1 + random() % (random() % 2 == 0 ? 20 : 250)));
    const int common = random() % 2 == 0 ? 50 : kRows;
    for (int64_t& row : rows) row = static_cast<int64_t>(random() % common);
    return rows;
  };
  for (int pass = 0; pass < 30; ++pass) {
    const RowList rows = some_rows();
    // A guess may part from the pass in the middle of a token, and be longer or shorter.
    RowList guess = some_rows();
    std::copy_n(rows.begin(), std::min({rows.size(), guess.size(), size_t{random() % 400}}), guess.begin());
    const int reads_before = source_.reads;
    if (pass % 3 != 0) table_.read_ahead(guess);
    // Half the guesses get time to begin.
    for (int turn = 0; pass % 3 == 1 && turn < 1000 && source_.reads == reads_before; ++turn) std::this_thread::yield();
    if (random() % 4 == 0) table_.start(some_rows());  // A pass that was cancelled before its table's layer.
    ASSERT_TRUE(delivers(rows, 1 + static_cast<int>(random() % 60))) << "in pass " << pass;
  }
}

TEST_P(NgramTables, DoNotReadAgainWhatTheyReadAhead) {
  const RowList rows = run_of(0, 1500);  // More than the cache holds.
  table_.read_ahead(rows);
  while (source_.reads < std::ssize(rows)) std::this_thread::yield();
  EXPECT_TRUE(delivers(rows, 128));
  EXPECT_EQ(source_.reads, rows.size());
}

TEST_P(NgramTables, ReportADamagedRowOnlyToThePassThatNeedsIt) {
  source_.damaged_row = 100;
  const auto read_ahead_until_it_fails = [&] {
    const int before = source_.failures;
    table_.read_ahead(run_of(0, 100));
    while (source_.failures == before) std::this_thread::yield();
  };
  read_ahead_until_it_fails();
  EXPECT_TRUE(delivers(run_of(0, 30), 30));
  read_ahead_until_it_fails();
  EXPECT_TRUE(fails_with("row 100 is damaged", [&] { delivers(run_of(0, 100), 100); }));
  EXPECT_TRUE(delivers(run_of(101, 100), 100));
}

INSTANTIATE_TEST_SUITE_P(Each, NgramTables, testing::Values(1, 4));

}  // namespace
}  // namespace sluice
