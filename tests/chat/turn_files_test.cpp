#include "chat/turn_files.h"

#include <gtest/gtest.h>

#include <fstream>

#include "support/unit.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLimit = 64 << 10;

RememberedTurn turn(uint64_t key) { return {key, 7, {1, 2, 3}}; }

TEST(TurnFiles, GiveATurnBackToItsOwnModelOnly) {
  const ScratchFolder folder;
  TurnFiles(folder.path(), "model", kLimit).write(turn(1));
  const RememberedTurn read = TurnFiles(folder.path(), "model", kLimit).read(1).value_or(RememberedTurn{});
  EXPECT_EQ(read.tokens, turn(1).tokens);
  EXPECT_EQ(read.reasoning, 7);
  EXPECT_FALSE(TurnFiles(folder.path(), "model", kLimit).read(2));
  EXPECT_FALSE(TurnFiles(folder.path(), "another", kLimit).read(1));
}

TEST(TurnFiles, IgnoreADamagedFile) {
  const ScratchFolder folder;
  TurnFiles files(folder.path(), "model", kLimit);
  files.write(turn(1));
  const fs::path file = *fs::directory_iterator(folder.path() / "turns-v1");
  for (const int place : {0, 12, 16, 24, 40, 48, 59}) {
    files.write(turn(1));
    ASSERT_TRUE(files.read(1));
    std::fstream(file, std::ios::in | std::ios::out).seekp(place) << "??";
    EXPECT_FALSE(files.read(1)) << place;
    files.write(turn(1));
    fs::resize_file(file, place);
    EXPECT_FALSE(files.read(1)) << place;
  }
}

TEST(TurnFiles, ShareTheLimitAndKeepWhatIsUsed) {
  const ScratchFolder folder;
  TurnFiles first(folder.path(), "model", kLimit);
  TurnFiles second(folder.path(), "another", kLimit);
  for (int key = 0; key < 50; ++key) {
    first.write(turn(key));
    second.write(turn(key));
    first.keep(turn(0));
    EXPECT_LE(std::distance(fs::directory_iterator(folder.path() / "turns-v1"), {}) * 4096, kLimit);
  }
  EXPECT_TRUE(first.read(0));
  fs::remove_all(folder.path());
  first.keep(turn(0));
  EXPECT_TRUE(first.read(0));
}

}  // namespace
}  // namespace sluice
