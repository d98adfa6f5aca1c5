#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/splitter.h"
#include "text/word_piece.h"

namespace sluice {

// Far above any real vocabulary, and low enough that one wrong id cannot take the memory budget.
constexpr uint64_t kMaxTokenId = (1 << 22) - 1;

constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

struct PreTokenizer {
  std::vector<Splitter> splitters;        // Each cuts the parts that the one before it made.
  bool add_prefix_space = false;          // To each of those parts that begins with none.
  std::optional<Splitter> word_splitter;  // ByteLevel's own pattern, if it is used. It comes last.
};

struct TokenizerSpec {
  BpeSpec model;
  std::vector<AddedToken> added_tokens;
  bool nfc = false;
  PreTokenizer pre_tokenizer;
  std::vector<int32_t> prefix, suffix;
  std::optional<WordPieceSpec> word_piece;  // In place of BPE, `nfc` and `pre_tokenizer`. `model` has its pieces.
};

// Empty unless `digits` is a whole number within the limit.
std::optional<int32_t> parse_token_id(std::string_view digits);

// Reads the text of a tokenizer.json, and refuses by name whatever TokenizerSpec cannot express.
TokenizerSpec parse_tokenizer_file(std::string_view text);

}  // namespace sluice
