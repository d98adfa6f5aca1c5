#pragma once

#include "vision/patches.h"
#include "vision/tower_products.h"

namespace sluice::vision {

// The queries, keys and values of all patches in one block of the tower, rounded.
class TowerAttention {
 public:
  TowerAttention(Arena& arena, const TowerShape& shape, const PatchGrid& grid);

  // Takes rows of [q | k | v] for the patches from `first`, which is a multiple of kKeyBlock.
  void add(const Machine& machine, FloatRows projected, int first, int count);
  // Once all have been added. `first` is again such a multiple.
  void attend(const Machine& machine, int first, int count, FloatRows out) const;

 private:
  void add_block(const Kernels& kernels, int head, FloatRows projected, int first, int count);
  void rotate(const float* values, int patch, float* out) const;

  PatchGrid grid_;
  int heads_;
  int size_;  // Of a head.
  size_t blocks_;
  int value_rows_;
  RoundedPanels queries_;
  RoundedRows keys_;
  RoundedRows values_;
  PatchAngles angles_;
};

}  // namespace sluice::vision
