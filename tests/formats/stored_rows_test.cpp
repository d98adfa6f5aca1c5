#include "formats/layout/stored_rows.h"

#include <algorithm>
#include <fstream>
#include <random>

#include "base/thread_pool.h"
#include "formats/layout/config.h"
#include "support/unit.h"

namespace sluice {
namespace {

// With scales and biases apart, as in an MLX checkpoint. The arrays start and end inside disk blocks.
TEST(StoredExpertRows, AnyNumberOfThreadsMakesTheSamePanelsInPlace) {
  constexpr Format kFormat{FloatType::kBF16, 4, 64};
  const ExpertLayout layout = ExpertLayout::make({.hidden_size = 2048, .moe = {1, 1, 320}}, kFormat, kFormat, kFormat);
  std::vector<std::byte> stored(layout.bytes + kDiskBlock);
  std::ranges::generate(stored, [random = std::mt19937(1)]() mutable { return static_cast<std::byte>(random()); });
  const ScratchFolder folder;
  std::ofstream(folder.path() / "rows").write(reinterpret_cast<const char*>(stored.data()), std::ssize(stored));
  const InputFile file(folder.path() / "rows");

  std::array<StoredRows, 3> parts;
  std::vector<std::byte> expected(layout.bytes);
  size_t part = 0, offset = 10, out = 0;
  for (const Matrix* matrix : {&layout.matrices.gate, &layout.matrices.up, &layout.matrices.down}) {
    const auto next = [&](size_t row_bytes) {
      return StoredRows::Array{&file, std::exchange(offset, offset + matrix->rows * row_bytes), row_bytes};
    };
    const StoredRows& rows = parts[part++] = {next(plain_weight_bytes(*matrix)), next(plain_scale_bytes(*matrix)),
                                              next(plain_scale_bytes(*matrix)),
                                              [matrix](const PlainRows& plain, int count, std::byte* panel) {
                                                interleave_rows(*matrix, plain, count, panel);
                                              }};
    rows.arrange({&stored[rows.weights.offset], &stored[rows.scales.offset], &stored[rows.biases.offset]}, matrix->rows,
                 &expected[std::exchange(out, out + matrix->bytes)]);
  }

  const StoredExpertRows expert(layout, parts);
  for (const int threads : {0, 1, 3, 8}) {
    ThreadPool helpers(threads);
    std::vector<std::byte> slot(expert.slot_bytes());
    for (const auto& [range, at] : expert.reads())
      std::copy_n(&stored[range.offset], std::min(range.bytes, stored.size() - range.offset), &slot[at]);
    expert.rearrange(slot.data(), threads > 0 ? &helpers : nullptr);
    EXPECT_TRUE(std::ranges::equal(std::span(slot).first(layout.bytes), expected)) << threads << " threads";
  }
}

}  // namespace
}  // namespace sluice
