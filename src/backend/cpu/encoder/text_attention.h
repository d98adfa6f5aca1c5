#pragma once

#include <span>

#include "backend/cpu/encoder/products.h"

namespace sluice::encoder {

// Attention without rotation for a batch of texts, in which a row sees all rows of its own text.
class TextAttention {
 public:
  // It takes room from `arena` for each of `threads` to work on one head of a text of `most_rows`.
  TextAttention(raw::Arena& arena, int heads, int head_size, int most_rows, int threads);

  // `ends` are the rows at which the texts end.
  void attend(const Machine& machine, raw::Rows queries, raw::Rows keys, raw::Rows values, std::span<const int> ends,
              raw::Rows out) const;

 private:
  struct RoundedHead {
    RoundedPanels queries;
    RoundedRows keys, values;
  };

  void attend_head(const Kernels& kernels, const RoundedHead& rounded, raw::Rows queries, raw::Rows keys,
                   raw::Rows values, raw::Rows out) const;

  int heads_;
  int size_;  // Of a head.
  int value_rows_;
  std::vector<RoundedHead> scratch_;
};

}  // namespace sluice::encoder
