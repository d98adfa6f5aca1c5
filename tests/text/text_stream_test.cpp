#include "text/text_stream.h"

#include "fixtures.h"
#include "text/tokenizer.h"

namespace sluice {
namespace {

TEST(TextStream, DecodesRandomTokensAsTheTokenizersLibrary) {
  const Tokenizer tokenizer = Tokenizer::load(data_path("text/qwen3.5.tokenizer.json"));
  for (const Json& record : read_fixture("decodings.json")) {
    TextStream stream({});
    std::string text;
    for (const int32_t id : record["ids"].get<Ids>()) text += stream.push(tokenizer.piece(id));
    EXPECT_EQ(text + stream.finish(), record["text"].get<std::string>());
  }
}

TEST(TextStream, HoldsBackPartsOfCharacters) {
  TextStream stream({});
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\x91"), "");
  EXPECT_EQ(stream.push("\x8D\xE6"), "👍");
  EXPECT_EQ(stream.push("x\xE6\xB2"), "\uFFFDx");
  EXPECT_EQ(stream.finish(), "\uFFFD");
  EXPECT_EQ(stream.finish(), "");
}

TEST(TextStream, HoldsBackOnlyWhatMayBeginAStopString) {
  TextStream stream({"END", "", "河水"});
  EXPECT_EQ(stream.push("the EN"), "the ");
  EXPECT_EQ(stream.push("E"), "EN");
  EXPECT_EQ(stream.push("河"), "E");
  EXPECT_EQ(stream.push("汉E"), "河汉");
  EXPECT_EQ(stream.finish(), "E");
  EXPECT_FALSE(stream.stopped());
}

TEST(TextStream, StopsAtTheSamePlaceHoweverTheBytesAreCut) {
  struct Case {
    std::vector<std::string> stops;
    std::string input;
    std::string shown;
    std::string stop;
  };
  const std::vector<Case> cases = {
      {{"aab"}, "xaaaab more", "xaa", "aab"}, {{"abcd", "bc"}, "xabcd", "xa", "bc"},
      {{"c", "abc"}, "xabcd", "x", "abc"},    {{"水\n"}, "河水河水\n\xFF", "河水河", "水\n"},
      {{"\uFFFD"}, "ab\xE6", "ab", "\uFFFD"},
  };
  for (const Case& test : cases) {
    for (size_t bytes = 1; bytes <= test.input.size(); ++bytes) {
      TextStream stream(test.stops);
      std::string shown;
      for (size_t at = 0; at < test.input.size(); at += bytes) shown += stream.push(test.input.substr(at, bytes));
      EXPECT_EQ(shown + stream.finish(), test.shown);
      EXPECT_TRUE(stream.stopped());
      EXPECT_EQ(stream.stop_string(), test.stop);
    }
  }
}

TEST(TextStream, RefusesAStopStringThatIsNotUtf8) {
  EXPECT_TRUE(fails_with("stop string is not valid UTF-8", [] { TextStream({"\xE6"}).finish(); }));
}

}  // namespace
}  // namespace sluice
