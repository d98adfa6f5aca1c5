#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/bpe.h"

namespace sluice {

// The settings of BERT's normalizer and of the WordPiece model, as tokenizer.json has them.
struct WordPieceSpec {
  bool cleans = true;  // Drops control characters.
  bool isolates_chinese = true;
  bool lowercases = true;
  std::optional<bool> strips_accents;  // If unset, it goes with `lowercases`.
  std::string unknown = "[UNK]";
  std::string continuation = "##";  // Marks the pieces that do not begin a word.
  size_t max_word_characters = 100;
};

// BERT's tokenizer: it cuts text at white space and punctuation, and each word into the longest known pieces.
class WordPiece {
 public:
  // Only the pieces and their ids count of `vocabulary`.
  WordPiece(WordPieceSpec spec, const BpeSpec& vocabulary);

  std::string normalize(std::string_view text) const;
  // Appends the ids of normalized text.
  void encode(std::string_view text, std::vector<int32_t>& ids) const;

  // With a space before it if it begins a word.
  std::string_view piece(int32_t id) const { return id >= 0 && id < size() ? pieces_[id] : std::string_view(); }
  int32_t size() const { return static_cast<int32_t>(pieces_.size()); }

 private:
  void encode_word(std::string_view word, std::vector<int32_t>& ids) const;

  WordPieceSpec spec_;
  PieceList pieces_;                              // By id.
  std::unordered_map<std::string, int32_t> ids_;  // By the vocabulary's spelling.
  int32_t unknown_id_ = 0;
};

}  // namespace sluice
