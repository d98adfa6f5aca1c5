#pragma once

#include "backend/cuda/rounding.cuh"

namespace sluice::cuda {

// Adds up the experts' outputs for 8 columns of a row. Called as a function, it also stores the sum.
struct Combination {
  Routing routing;
  Rows parts;
  Rows shared;
  Rows sum;
  Write write = Write::kAdd;

  __device__ Octet operator()(int row, int column) const {
    const Octet total = add_up(row, column);
    store_octet(total, row_of(sum, row) + column);
    return total;
  }

  __device__ Octet add_up(int row, int column) const {
    constexpr int kTogether = 8;  // Parts that are on their way at once.
    const int ranks = routing.shape.per_token;
    const bool has_shared = routing.shape.shared_width > 0;
    Octet total = write == Write::kAdd ? load_octet(row_of(sum, row) + column) : Octet{};
    const auto add = [&](const Octet& part, float weight) {
#pragma unroll
      for (int i = 0; i < 8; ++i) total.values[i] = fmaf(part.values[i], weight, total.values[i]);
    };
    const Octet shared_part = has_shared ? load_octet(row_of(shared, row) + column) : Octet{};
    const float gate = has_shared ? row_of(routing.logits, row)[routing.shared_gate_column] : 0;
    for (int first = 0; first < ranks; first += kTogether) {
      Octet some[kTogether];
      float weights[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int choice = row * ranks + min(first + i, ranks - 1);
        some[i] = load_octet(row_of(parts, choice) + column);
        weights[i] = first + i < ranks ? routing.weights[choice] : 0;
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) add(some[i], weights[i]);
    }
    add(shared_part, sigmoid(gate) * routing.scale);
    return zero_past(total, sum.width - column);
  }
};

}  // namespace sluice::cuda
