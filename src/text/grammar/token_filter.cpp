#include "text/grammar/token_filter.h"

#include <algorithm>

namespace sluice::grammar {
namespace {

// Enough for the last states of a counted repeat, which have no twins, and a few more.
constexpr size_t kRememberedSearches = kShortRun + 4;

}  // namespace

TokenFilter::TokenFilter(const Vocabulary& vocabulary, Grammar grammar, Answer answer)
    : vocabulary_(vocabulary), grammar_(std::move(grammar)), machine_(grammar_) {
  held_[kCurrent] = machine_.start(grammar_.add_start(answer));
}

// Renumbers the first `held` states, if the machine has to forget the others.
void TokenFilter::make_room(size_t held) {
  if (!machine_.is_full()) return;
  std::vector<StateId> states(held_.begin(), held_.begin() + held);
  for (const Search& search : searches_) states.push_back(search.state);
  machine_.keep_only(states);
  std::copy_n(states.begin(), held, held_.begin());
  for (Search& search : searches_) search.state = states[held++];
}

StateId TokenFilter::after(std::string_view bytes) {
  held_[kPath] = held_[kCurrent];
  for (const char byte : bytes) {
    make_room(kPath + 1);
    held_[kPath] = machine_.next(held_[kPath], byte);
  }
  return held_[kPath];
}

void TokenFilter::search(std::span<const TrieNode> trie, StateId state, TokenSet& found) {
  StateId* path = &held_[kPath];
  path[0] = state;
  for (size_t index = 0; index < trie.size();) {
    const TrieNode node = trie[index];
    if (!machine_.knows(path[node.depth], node.byte)) make_room(kPath + node.depth + 1);
    const StateId next = machine_.next(path[node.depth], node.byte);
    if (next == Machine::kDead) {
      index = node.end;
      continue;
    }
    path[node.depth + 1] = next;
    if (node.token != TrieNode::kNoToken) found.add(node.token);
    ++index;
  }
}

const TokenSet& TokenFilter::short_tokens_after(StateId state) {
  const auto known =
      std::find_if(searches_.begin(), searches_.end(), [&](const Search& s) { return s.state == state; });
  if (known != searches_.end()) {
    searches_.splice(searches_.begin(), searches_, known);
  } else {
    if (searches_.size() == kRememberedSearches) searches_.pop_back();
    searches_.push_front({state, TokenSet(vocabulary_.size())});
    search(vocabulary_.short_trie(), state, searches_.front().found);
  }
  return searches_.front().found;
}

void TokenFilter::mask(std::span<float> logits) {
  const Machine::PlainTokens plain = machine_.plain_tokens(held_[kCurrent]);
  TokenSet allowed = plain.sure_length > 0 ? vocabulary_.plain_tokens() : TokenSet(vocabulary_.size());
  if (plain.sure_length > 0) vocabulary_.remove_plain_longer_than(plain.sure_length, allowed);
  if (plain.rest != Machine::kDead) {
    held_[kLongRest] = plain.rest;
    allowed.add_all(short_tokens_after(plain.short_rest));
    search(vocabulary_.long_trie(), held_[kLongRest], allowed);
    vocabulary_.remove_plain_longer_than(plain.rest_length, allowed);
  }
  search(vocabulary_.other_trie(), held_[kCurrent], allowed);
  for (const int32_t token : vocabulary_.markup_tokens()) {
    if (machine_.is_in_markup(after(vocabulary_.tokenizer().piece(token)))) allowed.add(token);
  }
  if (machine_.is_complete(held_[kCurrent])) {
    for (const int32_t token : vocabulary_.end_tokens()) allowed.add(token);
  }
  if (!allowed.mask(logits)) fail("the model has no token that can continue the required format");
}

void TokenFilter::accept(int32_t token) {
  const std::span<const int32_t> ends = vocabulary_.end_tokens();
  if (std::find(ends.begin(), ends.end(), token) != ends.end()) {
    if (!machine_.is_complete(held_[kCurrent])) fail("the answer cannot end before its required format does");
    return;
  }
  const StateId state = after(vocabulary_.tokenizer().piece(token));
  if (state == Machine::kDead) fail("token {} does not fit the required format", token);
  held_[kCurrent] = state;
}

}  // namespace sluice::grammar
