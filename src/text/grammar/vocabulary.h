#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace sluice::grammar {

// One bit for each token.
class TokenSet {
 public:
  explicit TokenSet(size_t tokens = 0) : words_((tokens + 63) / 64) {}

  void add(uint32_t token) { words_[token / 64] |= uint64_t{1} << (token % 64); }
  void remove(uint32_t token) { words_[token / 64] &= ~(uint64_t{1} << (token % 64)); }
  void add_all(const TokenSet& other);
  // Sets the logits of all other tokens, and of rows past the vocabulary, to minus infinity. Returns whether any stay.
  bool mask(std::span<float> logits) const;

 private:
  std::vector<uint64_t> words_;
};

// A trie lies in depth-first order, so that a search reads it forwards.
struct TrieNode {
  static constexpr uint32_t kNoToken = (1 << 24) - 1;

  uint32_t byte : 8;
  uint32_t token : 24;
  uint32_t depth : 8;  // The number of bytes before this one.
  uint32_t end : 24;   // The first node that is not below this one.
};

// A tokenizer's tokens, arranged for masking. Immutable, so threads may share one.
class Vocabulary {
 public:
  // Added tokens are never text. Those in `markup` may spell a grammar's markup. `tokenizer` must outlive this.
  Vocabulary(const Tokenizer& tokenizer, std::vector<int32_t> end_tokens, std::span<const std::string_view> markup);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  std::span<const int32_t> end_tokens() const { return end_tokens_; }
  std::span<const int32_t> markup_tokens() const { return markup_tokens_; }
  size_t size() const { return size_; }

  // Plain tokens up to kShortRun, longer ones, and all that are not plain.
  std::span<const TrieNode> short_trie() const { return short_trie_; }
  std::span<const TrieNode> long_trie() const { return long_trie_; }
  std::span<const TrieNode> other_trie() const { return other_trie_; }
  const TokenSet& plain_tokens() const { return plain_tokens_; }
  void remove_plain_longer_than(int characters, TokenSet& tokens) const;

 private:
  const Tokenizer& tokenizer_;
  std::vector<int32_t> end_tokens_;
  std::vector<int32_t> markup_tokens_;
  size_t size_;
  std::vector<TrieNode> short_trie_;
  std::vector<TrieNode> long_trie_;
  std::vector<TrieNode> other_trie_;
  TokenSet plain_tokens_;
  std::vector<std::vector<int32_t>> plain_by_length_;
};

}  // namespace sluice::grammar
