#include "text/grammar/vocabulary.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"
#include "text/grammar/plain.h"
#include "text/unicode.h"

namespace sluice::grammar {
namespace {

struct Piece {
  const char* data;
  uint32_t size;
  int32_t token;

  std::string_view text() const { return {data, size}; }
};

// The number of characters, or 0 unless all are plain.
int plain_length(std::string_view text) {
  int length = 0;
  for (size_t at = 0; at < text.size(); ++length) {
    const Character character = character_at(text, at);
    const auto holds = [&](CharacterRange range) {
      return range.first <= character.code && character.code <= range.last;
    };
    if (character.state != Character::kValid || std::none_of(kPlainCharacters.begin(), kPlainCharacters.end(), holds)) {
      return 0;
    }
    at += character.bytes;
  }
  return length;
}

std::vector<TrieNode> build_trie(std::vector<Piece> pieces) {
  std::sort(pieces.begin(), pieces.end(), [](const Piece& a, const Piece& b) { return a.text() < b.text(); });
  // A piece's last byte always gets a node, even if the piece before it is the same.
  const auto shared_bytes = [&](size_t index) -> size_t {
    const std::string_view before = index == 0 ? std::string_view() : pieces[index - 1].text();
    const std::string_view text = pieces[index].text();
    return std::mismatch(text.begin(), text.end() - 1, before.begin(), before.end()).first - text.begin();
  };
  size_t count = 0;
  for (size_t index = 0; index < pieces.size(); ++index) count += pieces[index].size - shared_bytes(index);
  if (count >= TrieNode::kNoToken) fail("the vocabulary is too large for constrained sampling");

  std::vector<TrieNode> nodes;
  nodes.reserve(count);
  std::vector<uint32_t> path;
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes[path.back()].end = nodes.size();
  };
  for (size_t index = 0; index < pieces.size(); ++index) {
    climb_to(shared_bytes(index));
    for (uint32_t depth = path.size(); depth < pieces[index].size; ++depth) {
      path.push_back(nodes.size());
      nodes.push_back({static_cast<uint8_t>(pieces[index].data[depth]), TrieNode::kNoToken, depth, 0});
    }
    nodes.back().token = pieces[index].token;
  }
  climb_to(0);
  return nodes;
}

}  // namespace

void TokenSet::add_all(const TokenSet& other) {
  for (size_t i = 0; i < words_.size(); ++i) words_[i] |= other.words_[i];
}

bool TokenSet::mask(std::span<float> logits) const {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  bool any = false;
  for (size_t first = 0; first < logits.size(); first += 64) {
    const uint64_t rows = ~uint64_t{0} >> (64 - std::min<size_t>(64, logits.size() - first));
    const uint64_t kept = first / 64 < words_.size() ? words_[first / 64] & rows : 0;
    uint64_t dropped = rows & ~kept;
    any |= kept != 0;
    if (dropped == ~uint64_t{0}) {
      std::fill_n(&logits[first], 64, kNever);
    } else {
      for (; dropped != 0; dropped &= dropped - 1) logits[first + std::countr_zero(dropped)] = kNever;
    }
  }
  return any;
}

Vocabulary::Vocabulary(const Tokenizer& tokenizer, std::vector<int32_t> end_tokens,
                       std::span<const std::string_view> markup)
    : tokenizer_(tokenizer),
      end_tokens_(std::move(end_tokens)),
      size_(tokenizer.size()),
      plain_tokens_(size_),
      plain_by_length_(kLongestRun + 1) {
  std::erase_if(end_tokens_, [&](int32_t token) { return token < 0 || token >= tokenizer.size(); });
  for (const std::string_view text : markup) {
    if (const std::optional<int32_t> token = tokenizer.find(text)) markup_tokens_.push_back(*token);
  }
  std::vector<Piece> short_plain;
  std::vector<Piece> long_plain;
  std::vector<Piece> other;
  short_plain.reserve(size_);
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const std::string_view text = tokenizer.piece(token);
    if (text.empty() || text.size() > kLongestRun || tokenizer.find(text) == token) continue;
    if (std::find(end_tokens_.begin(), end_tokens_.end(), token) != end_tokens_.end()) continue;
    const int length = plain_length(text);
    std::vector<Piece>& plain = length <= kShortRun ? short_plain : long_plain;
    (length > 0 ? plain : other).push_back({text.data(), static_cast<uint32_t>(text.size()), token});
    if (length == 0) continue;
    plain_tokens_.add(token);
    plain_by_length_[length].push_back(token);
  }
  for (std::vector<int32_t>& tokens : plain_by_length_) tokens.shrink_to_fit();
  short_trie_ = build_trie(std::move(short_plain));
  long_trie_ = build_trie(std::move(long_plain));
  other_trie_ = build_trie(std::move(other));
}

void Vocabulary::remove_plain_longer_than(int characters, TokenSet& tokens) const {
  for (int length = characters + 1; length <= kLongestRun; ++length) {
    for (const int32_t token : plain_by_length_[length]) tokens.remove(token);
  }
}

}  // namespace sluice::grammar
