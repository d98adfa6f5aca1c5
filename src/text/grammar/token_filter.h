#pragma once

#include <array>
#include <list>
#include <span>

#include "text/grammar/machine.h"
#include "text/grammar/vocabulary.h"

namespace sluice::grammar {

// Follows one text through a grammar, and says which tokens may come next.
class TokenFilter {
 public:
  // `vocabulary` must outlive the filter.
  TokenFilter(const Vocabulary& vocabulary, Grammar grammar, Answer answer);
  TokenFilter(const TokenFilter&) = delete;
  TokenFilter& operator=(const TokenFilter&) = delete;

  void mask(std::span<float> logits);
  // Throws Error, and stays where it was, if the grammar does not admit the token.
  void accept(int32_t token);

 private:
  struct Search {
    StateId state;
    TokenSet found;
  };

  // Where `held_` keeps the state after the text so far, one that waits for its search, a search's first state, and
  // the states along its path.
  static constexpr size_t kCurrent = 0;
  static constexpr size_t kLongRest = 1;
  static constexpr size_t kPath = 2;

  void make_room(size_t held);
  StateId after(std::string_view bytes);
  void search(std::span<const TrieNode> trie, StateId state, TokenSet& found);
  const TokenSet& short_tokens_after(StateId state);

  const Vocabulary& vocabulary_;
  Grammar grammar_;
  Machine machine_;
  std::array<StateId, kPath + kLongestRun + 1> held_{};
  std::list<Search> searches_;  // The latest used first.
};

}  // namespace sluice::grammar
