#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/encoding/checksum.h"
#include "base/ranking.h"
#include "base/sizes.h"
#include "base/thread_pool.h"
#include "support/unit.h"

namespace sluice {
namespace {

TEST(Sizes, AreReadInPowersOf1024) {
  for (const char* text : {"4G", "4GiB", "4gb", "4 GB", "4096M", "4294967296"})
    EXPECT_EQ(parse_size(text), 4 * kGiB) << text;
  EXPECT_EQ(parse_size("1.5G"), 1536 * kMiB);
  for (const char* text : {"", "G", "-1G", "0", "4X", "4GG", "4iB", "nanG", "infG", "1e3M", "1,5G", "99999999T"}) {
    EXPECT_TRUE(fails_with("is not a size", [&] { parse_size(text); })) << text;
  }
}

TEST(Sizes, AreSuggestedRoundedUp) {
  for (const size_t bytes : {size_t{1}, 28 * kKiB + 1, 8 * kMiB + 1, 3 * kGiB - 1})
    EXPECT_GE(parse_size(size_argument(bytes)), bytes);
}

TEST(Ranking, MatchesAStableSort) {
  std::mt19937 random(1);
  std::vector<float> values(20000);
  for (float& value : values) value = static_cast<float>(random() % 200);
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return values[a] > values[b]; });
  for (const size_t count : {0, 1, 7, 129, 999, 19999, 30000}) {
    const std::vector<Ranked> top = find_largest(values, count);
    ASSERT_EQ(top.size(), std::min(count, values.size()));
    for (size_t i = 0; i < top.size(); ++i) EXPECT_EQ(top[i].id, order[i]);
  }
}

TEST(Ranking, PassesOverNans) {
  const std::vector<Ranked> top = find_largest(std::vector<float>{NAN, 1, NAN, 2}, 3);
  ASSERT_EQ(top.size(), 2);
  EXPECT_EQ(top[0].id, 3);
}

TEST(Checksum, ThreadsGiveTheLibrarysValue) {
  ThreadPool threads(3);
  std::vector<std::byte> bytes(1 << 19);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i * i * 2654435761U >> 13);
  // Around the ends of a stripe and of a block.
  for (const size_t less : {0, 1, 63, 64, 65, 960, 1023, 1024, 1025, 200'001}) {
    const std::span some = std::span(bytes).subspan(less);
    EXPECT_EQ(checksum(some, threads), checksum(some)) << less;
  }
}

TEST(Checksum, IsXxh3WhateverThePieces) {
  EXPECT_EQ(checksum({}), 0x2D06800538D394C2);
  const std::vector<std::byte> bytes(10000, std::byte{7});
  RunningChecksum sum;
  sum.add(std::span(bytes).first(333));
  sum.add(std::span(bytes).subspan(333));
  EXPECT_EQ(sum.value(), checksum(bytes));
}

}  // namespace
}  // namespace sluice
