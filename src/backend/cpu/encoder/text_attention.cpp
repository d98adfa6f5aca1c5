#include "backend/cpu/encoder/text_attention.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

namespace sluice::encoder {

TextAttention::TextAttention(raw::Arena& arena, int heads, int head_size, int most_rows, int threads)
    : heads_(heads), size_(head_size), value_rows_(round_up(head_size, kRowMultiple)) {
  const size_t blocks = divide_up(most_rows, kKeyBlock);
  for (int thread = 0; thread < threads; ++thread) {
    scratch_.push_back({take_rounded_panels(arena, blocks * kKeyBlock, size_),
                        take_rounded_rows(arena, blocks * kKeyBlock, size_),
                        take_rounded_rows(arena, blocks * value_rows_, kKeyBlock)});
  }
}

void TextAttention::attend(const Machine& machine, raw::Rows queries, raw::Rows keys, raw::Rows values,
                           std::span<const int> ends, raw::Rows out) const {
  // The pool does not say which thread runs a task, so each task owns some scratch memory and claims heads for it.
  std::atomic<int> next = 0;
  machine.pool.run(static_cast<int>(scratch_.size()), [&](int task) {
    for (int item = next++; item < std::ssize(ends) * heads_; item = next++) {
      const int text = item / heads_, first = text == 0 ? 0 : ends[text - 1];
      const auto part = [&](raw::Rows rows) {
        return rows.slice(first, ends[text] - first).columns(item % heads_ * size_, size_);
      };
      attend_head(machine.kernels, scratch_[task], part(queries), part(keys), part(values), part(out));
    }
  });
}

void TextAttention::attend_head(const Kernels& kernels, const RoundedHead& rounded, raw::Rows queries, raw::Rows keys,
                                raw::Rows values, raw::Rows out) const {
  const int count = queries.count;
  const float query_factor = 1 / std::sqrt(static_cast<float>(size_));
  std::array<int16_t, kMaxHeadSize> codes{};
  for (int row = 0; row < count; ++row) {
    round_into_panel(kernels, queries.row(row), size_, codes.data(), rounded.queries, row);
    rounded.queries.scales[row] *= query_factor;
    rounded.keys.scales[row] = kernels.round_row(keys.row(row), size_, rows_from(rounded.keys, row).codes);
  }
  std::array<float, kKeyBlock> along_keys{};
  for (int first = 0; first < count; first += kKeyBlock) {
    const int rows = std::min(kKeyBlock, count - first);
    const RoundedRows block = rows_from(rounded.values, first / kKeyBlock * value_rows_);
    for (int column = 0; column < size_; ++column) {
      for (int row = 0; row < rows; ++row) along_keys[row] = values.row(first + row)[column];
      block.scales[column] = kernels.round_row(along_keys.data(), rows, rows_from(block, column).codes);
    }
  }
  constexpr int kQueriesAtOnce = kMostQueryPanels * kPanelRows;
  for (int first = 0; first < count; first += kQueriesAtOnce) {
    kernels.attend({.queries = panels_from(rounded.queries, first / kPanelRows),
                    .query_count = std::min(kQueriesAtOnce, count - first),
                    .keys = rounded.keys,
                    .key_count = count,
                    .values = rounded.values,
                    .value_rows = value_rows_,
                    .out = out.row(first),
                    .out_stride = static_cast<size_t>(out.stride)});
  }
}

}  // namespace sluice::encoder
