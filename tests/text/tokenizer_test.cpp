#include "text/tokenizer.h"

#include <algorithm>
#include <chrono>
#include <fstream>

#include "base/error.h"
#include "fixtures.h"

namespace sluice {
namespace {

Tokenizer load_fixture(const std::string& kind) {
  return Tokenizer::load(data_path("text/" + kind + ".tokenizer.json"));
}

Tokenizer load_text(std::string_view text) { return Tokenizer::load(TemporaryFolder().write("tokenizer.json", text)); }

// A valid file of three pieces, with the first `old` replaced.
Tokenizer load_edited(std::string_view old, std::string_view replacement) {
  std::string text = R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "extra": 0,
                         "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}})";
  return load_text(text.replace(text.find(old), old.size(), replacement));
}

std::string decode(const Tokenizer& tokenizer, const Ids& ids) {
  std::string text;
  for (const int32_t id : ids) text += tokenizer.piece(id);
  return text;
}

TEST(Tokenizer, MatchesTheTokenizersLibrary) {
  const Json texts = read_fixture("texts.json");
  for (const std::string kind : {"qwen3.5", "qwen3", "smollm2", "options"}) {
    const Tokenizer tokenizer = load_fixture(kind);
    const Json expected = read_fixture(kind + ".ids.json");
    ASSERT_EQ(expected.size(), texts.size());
    for (size_t i = 0; i < texts.size(); ++i) {
      const auto text = texts[i].get<std::string>();
      EXPECT_EQ(tokenizer.encode(text), expected[i].get<Ids>()) << kind << ": " << text;
    }
  }
}

TEST(Tokenizer, DescribesItsTokens) {
  const Tokenizer tokenizer = load_fixture("qwen3.5");
  EXPECT_EQ(tokenizer.size(), 706);
  EXPECT_EQ(tokenizer.find("<|im_end|>"), 702);
  EXPECT_EQ(tokenizer.find("<think>"), 704);
  EXPECT_EQ(tokenizer.find("a"), std::nullopt);
  EXPECT_TRUE(tokenizer.is_special(702));
  for (const int32_t id : {-1, 0, 704, 706}) EXPECT_FALSE(tokenizer.is_special(id));
  EXPECT_EQ(tokenizer.piece(704), "<think>");
  EXPECT_EQ(tokenizer.piece(-1), "");
  EXPECT_EQ(tokenizer.piece(706), "");
  EXPECT_EQ(tokenizer.prefix(), Ids{});
  EXPECT_EQ(load_fixture("options").prefix(), Ids{700});
}

TEST(Tokenizer, TakesIdsFromTheVocabularyAndAllowsGaps) {
  const Tokenizer tokenizer = load_edited(R"("ab": 2)", R"("ab": 7)");
  EXPECT_EQ(tokenizer.encode("bab"), (Ids{1, 7}));
  EXPECT_EQ(tokenizer.size(), 8);
  EXPECT_EQ(tokenizer.piece(5), "");
}

TEST(Tokenizer, PlainEncodingMatchesNoAddedToken) {
  const Tokenizer tokenizer = load_fixture("qwen3.5");
  const std::string text = "a<|im_end|> <think>河";
  const Ids ids = tokenizer.encode_plain(text);
  EXPECT_LT(*std::max_element(ids.begin(), ids.end()), 700);
  EXPECT_EQ(decode(tokenizer, ids), text);
}

TEST(Tokenizer, QuotedRangesSurviveNormalisation) {
  const Tokenizer tokenizer = load_fixture("options");
  const int32_t special = tokenizer.find("<K>").value_or(-1);
  // NFC shortens the accents, and turns the Kelvin sign into the token's K.
  const std::string before = repeated("e\u0301", 9);
  const std::string text = before + "<\u212A><K>";
  const auto matches = [&](std::vector<ByteRange> quoted) {
    const Ids ids = tokenizer.encode_quoted(text, quoted);
    return std::count(ids.begin(), ids.end(), special);
  };
  EXPECT_EQ(matches({{0, before.size()}}), 2);
  EXPECT_EQ(matches({{before.size(), text.size() - 3}}), 1);
  EXPECT_EQ(matches({{before.size(), text.size()}}), 0);
}

TEST(Tokenizer, NamesTheOffsetOfInvalidUtf8) {
  const Tokenizer tokenizer = load_fixture("qwen3.5");
  for (const std::string bad : {"\xFF", "\x80", "\xC0\x80", "\xE4\xB8", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_TRUE(fails_with("UTF-8 at byte 3", [&] { tokenizer.encode("aé" + bad); }));
    EXPECT_TRUE(fails_with("UTF-8 at byte 0", [&] { tokenizer.encode_plain(bad + "a"); }));
  }
}

TEST(Tokenizer, LongRunsAreNotQuadratic) {
  const Tokenizer tokenizer = load_fixture("qwen3.5");
  for (const std::string_view unit : {"a", " ", " \n", "<", "\u0301\u0323"}) {
    const std::string text = repeated(unit, (1 << 20) / unit.size());
    const auto start = std::chrono::steady_clock::now();
    const Ids ids = tokenizer.encode(text);
    // It takes a fraction of a second, and a quadratic step would take many minutes.
    EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(30));
    EXPECT_EQ(decode(tokenizer, ids).size(), text.size());
  }
}

TEST(Tokenizer, RefusesWhatItCannotDoByName) {
  const auto split = [](const std::string& pattern, const std::string& behavior) {
    return R"("Sequence", "pretokenizers": [{"type": "Split", "pattern": {"Regex": ")" + pattern +
           R"("}, "behavior": ")" + behavior + R"("}, {"type": "ByteLevel"}])";
  };
  const std::vector<std::array<std::string, 3>> edits = {
      {R"("BPE")", R"("Unigram")", "model type 'Unigram'"},
      {R"("type": "BPE")", R"("byte_fallback": true)", "'byte_fallback'"},
      {R"("type": "BPE")", R"("dropout": 0.1)", "'dropout'"},
      {R"("type": "BPE")", R"("end_of_word_suffix": "</w>")", "'end_of_word_suffix'"},
      {R"("type": "BPE")", R"("unk_token": "a")", "'unk_token'"},
      {R"("extra": 0)", R"("normalizer": {"type": "NFKC"})", "normalizer 'NFKC'"},
      {R"("extra": 0)", R"("decoder": {"type": "WordPiece"})", "decoder 'WordPiece'"},
      {R"("extra": 0)", R"("post_processor": {"type": "BertProcessing"})", "post-processor 'BertProcessing'"},
      {R"("extra": 0)", R"("added_tokens": [{"content": "x"}])", "token id is missing"},
      {R"("extra": 0)", R"("extra": )" + repeated("[", 200), "nests deeper"},
      {R"("ByteLevel")", R"("Metaspace")", "pre-tokenizer 'Metaspace'"},
      {R"("ByteLevel")", R"("Digits")", "no ByteLevel"},
      {R"("ByteLevel")", split("a", "MergedWithNext"), "'MergedWithNext'"},
      {R"("ByteLevel")", split(R"(\\h)", "Isolated"), R"(uses '\h')"},
      {R"("ByteLevel")", split("(a", "Isolated"), "pattern is invalid"},
      {R"("ByteLevel")", split("a*", "Isolated"), "empty text"},
      {R"("ab": 2)", R"("ab": 1)", "have the id 1"},
      {R"("ab": 2)", R"("ab": -2)", "'ab' is not a token id"},
      {R"("ab": 2)", R"("ab": 4000000000)", "outside the limits"},
      {R"("a b")", R"("b a")", "merge 0 needs a piece"},
      {R"("a b")", R"("ab")", "not a pair"},
      {R"("a b")", R"(["a", "b", "a"])", "not a pair"},
      {R"("a b")", R"("a 河")", "byte alphabet"},
      {R"("model")", R"("other")", "no 'model'"},
      {"]}}", "", "tokenizer.json: not valid JSON"},
  };
  for (const auto& edit : edits) EXPECT_TRUE(fails_with(edit[2], [&] { load_edited(edit[0], edit[1]); }));
  EXPECT_TRUE(fails_with("absent.json", [] { Tokenizer::load(data_path("absent.json")); }));
}

// The published merges on top of the fixture's 256 bytes. The ids differ from the real ones, but not the cuts.
Tokenizer load_with_merges(const std::filesystem::path& merges_txt, const Json& added_tokens) {
  Json settings = read_fixture("qwen3.5.tokenizer.json");
  std::string vocabulary;
  std::string merges;
  int32_t id = 0;
  const auto add_piece = [&](const std::string& piece) {
    vocabulary += fmt::format(",{}:{}", Json(piece).dump(), id++);
  };
  for (auto entry = settings["model"]["vocab"].begin(); id < 256; ++entry) add_piece(entry.key());
  std::ifstream lines(merges_txt);
  for (std::string line; std::getline(lines, line);) {
    merges += "," + Json(line).dump();
    add_piece(line.erase(line.find(' '), 1));
  }
  settings.erase("model");
  settings["added_tokens"] = Json::array();
  for (auto entry = added_tokens.begin(); entry != added_tokens.end(); ++entry) {
    settings["added_tokens"].emplace_back(entry.value())["id"] = std::stoi(entry.key());
  }
  return load_text(fmt::format(R"({{"model": {{"vocab": {{{}}}, "merges": [{}]}}, {})", vocabulary.substr(1),
                               merges.substr(1), settings.dump().substr(1)));
}

TEST(Tokenizer, MatchesQwensTestVectorsWithItsMerges) {
  const std::filesystem::path folder = std::filesystem::path(SLUICE_SOURCE_DIR) / "../shared/data/tokenizer-qwen3.5";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "Qwen's merges are not at " << folder;
  const Tokenizer tokenizer = load_with_merges(
      folder / "merges.txt", read_json_file(Folder(folder), "tokenizer_config.json")["added_tokens_decoder"]);
  // From here on, the real vocabulary has 201 pieces that no merge makes.
  constexpr int32_t kFirstShiftedId = 104268;
  const Json vectors = read_json_file(Folder(folder), "test_vectors.json");
  ASSERT_EQ(vectors["entries"].size(), 64);
  for (const Json& entry : vectors["entries"]) {
    const Ids ids = tokenizer.encode(entry["text"].get<std::string>());
    const Ids real = entry["ids"].get<Ids>();
    ASSERT_EQ(ids.size(), real.size()) << entry["text"].dump();
    for (size_t i = 0; i < ids.size(); ++i) {
      EXPECT_LE(ids[i], real[i]);
      EXPECT_LE(real[i] - ids[i], real[i] < kFirstShiftedId ? 0 : 201);
    }
  }
}

}  // namespace
}  // namespace sluice
