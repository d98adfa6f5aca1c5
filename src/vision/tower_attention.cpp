#include "vision/tower_attention.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace sluice::vision {

TowerAttention::TowerAttention(Arena& arena, const TowerShape& shape, const PatchGrid& grid)
    : grid_(grid),
      heads_(shape.heads),
      size_(shape.head_size()),
      blocks_(divide_up(grid.patches(), kKeyBlock)),
      value_rows_(round_up(size_, kRowMultiple)),
      queries_(take_rounded_panels(arena, heads_ * blocks_ * kKeyBlock, size_)),
      keys_(take_rounded_rows(arena, heads_ * blocks_ * kKeyBlock, size_)),
      values_(take_rounded_rows(arena, heads_ * blocks_ * value_rows_, kKeyBlock)),
      angles_(shape, grid) {}

void TowerAttention::add(const Machine& machine, FloatRows projected, int first, int count) {
  machine.pool.run(divide_up(count, kKeyBlock) * heads_, [&](int task) {
    const int top = task / heads_ * kKeyBlock;
    add_block(machine.kernels, task % heads_, projected.from(top), first + top, std::min(kKeyBlock, count - top));
  });
}

void TowerAttention::attend(const Machine& machine, int first, int count, FloatRows out) const {
  constexpr int kTaskQueries = kMostQueryPanels * kPanelRows;
  const int parts = divide_up(count, kTaskQueries);
  machine.pool.run(heads_ * parts, [&](int task) {
    const int head = task / parts;
    const int top = task % parts * kTaskQueries;
    const size_t head_start = head * blocks_ * kKeyBlock;
    machine.kernels.attend({.queries = panels_from(queries_, (head_start + first + top) / kPanelRows),
                            .query_count = std::min(kTaskQueries, count - top),
                            .keys = rows_from(keys_, head_start),
                            .key_count = grid_.patches(),
                            .values = rows_from(values_, head * blocks_ * value_rows_),
                            .value_rows = value_rows_,
                            .out = out.row(top) + head * size_,
                            .out_stride = out.stride()});
  });
}

void TowerAttention::add_block(const Kernels& kernels, int head, FloatRows projected, int first, int count) {
  const int width = heads_ * size_;
  const float query_factor = 1 / std::sqrt(static_cast<float>(size_));
  const size_t start = head * blocks_ * kKeyBlock + first;
  std::array<float, std::max(kMaxHeadSize, kKeyBlock)> values{};
  std::array<int16_t, kMaxHeadSize> codes{};
  for (int i = 0; i < count; ++i) {
    const float* own = projected.row(i) + head * size_;
    rotate(own, first + i, values.data());
    round_into_panel(kernels, values.data(), size_, codes.data(), queries_, start + i);
    queries_.scales[start + i] *= query_factor;
    rotate(own + width, first + i, values.data());
    keys_.scales[start + i] = kernels.round_row(values.data(), size_, rows_from(keys_, start + i).codes);
  }
  const RoundedRows block = rows_from(values_, start / kKeyBlock * value_rows_);
  for (int column = 0; column < size_; ++column) {
    for (int i = 0; i < count; ++i) values[i] = projected.row(i)[2 * width + head * size_ + column];
    block.scales[column] = kernels.round_row(values.data(), count, rows_from(block, column).codes);
  }
}

void TowerAttention::rotate(const float* values, int patch, float* out) const {
  const int half = size_ / 2, quarter = size_ / 4;
  const PatchGrid::Place place = grid_.place_of(patch);
  for (const int position : {place.row, place.column}) {
    const float* cosines = angles_.cosines(position);
    const float* sines = angles_.sines(position);
    for (int i = 0; i < quarter; ++i, ++values, ++out) {
      out[0] = values[0] * cosines[i] - values[half] * sines[i];
      out[half] = values[half] * cosines[i] + values[0] * sines[i];
    }
  }
}

}  // namespace sluice::vision
