#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/budget.h"
#include "text/grammar/plain.h"

namespace sluice::grammar {

// A deterministic automaton over code points. It starts in state 0, and every edge leads on to an accepted text.
class Automaton {
 public:
  static constexpr size_t kMaxStates = 8192;  // Of a pattern or an intersection.

  struct Edge {
    char32_t first;
    char32_t last;
    uint32_t target;
  };

  // One state of an automaton under construction, with its edges in rising order.
  struct Draft {
    bool accepts = false;
    std::vector<Edge> edges;

    void add(Edge edge);
  };

  struct State {
    uint32_t first_edge = 0;
    uint32_t distance = 0;  // The fewest characters to an accepted text.
    // In a counted repeat such as [a-z]{1,99}, its first state: the same plain texts may follow both, up to
    // longest_run. Otherwise the state itself.
    uint32_t repeat_start = 0;
    uint32_t twin = 0;                  // The first state that the same plain texts may follow, up to kShortRun.
    uint8_t sure_run = kLongestRun;     // Any plain text of this length may follow.
    uint8_t longest_run = kLongestRun;  // No longer plain text may follow.
  };

  Automaton(const std::vector<Draft>& drafts, Budget& budget);
  static Automaton of_words(std::span<const std::string> words, Budget& budget);
  static Automaton of_min_length(uint32_t length, Budget& budget);
  static void check_state_count(size_t count);

  Automaton intersection(const Automaton& other, Budget& budget) const;
  Automaton complement(Budget& budget) const;

  bool is_empty() const { return !accepts(0) && edges(0).empty(); }
  bool accepts(uint32_t state) const { return states_[state].distance == 0; }
  bool matches(std::string_view text) const;
  const State& state(uint32_t index) const { return states_[index]; }
  // The state's edges that end at or after `from`.
  std::span<const Edge> edges(uint32_t state, char32_t from = 0) const;
  const Edge* edge_for(uint32_t state, char32_t code) const;
  // The greatest distance of a state that an edge leads to.
  uint32_t farthest() const { return farthest_; }
  size_t bytes() const { return sizeof(*this) + states_.size() * sizeof(State) + edges_.size() * sizeof(Edge); }

 private:
  uint32_t state_count() const { return states_.size() - 1; }
  void measure_runs(Budget& budget);
  void find_repeats();
  void find_twins(Budget& budget);

  std::vector<State> states_;  // With one more at the end, which closes the last state's edges.
  std::vector<Edge> edges_;
  uint32_t farthest_ = 0;
};

}  // namespace sluice::grammar
