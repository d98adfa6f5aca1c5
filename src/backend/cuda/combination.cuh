#pragma once

#include "backend/cuda/rounding.cuh"

namespace sluice::cuda {

// Where the experts' outputs for some columns of a row lie, and their weights.
struct Terms {
  const float* parts;
  int stride;
  int ranks;
  const float* weights;
  const float* shared_part;  // Without a shared expert, any part and any weight, since the scale is then zero.
  const float* shared_gate;
  float shared_scale;

  __device__ static Terms of(const Routing& routing, const Rows& parts, const Rows& shared, int row, int column) {
    const int ranks = routing.shape.per_token;
    const float *first = row_of(parts, row * ranks) + column, *weights = routing.weights + row * ranks;
    if (routing.shape.shared_width == 0) return {first, parts.stride, ranks, weights, first, weights, 0};
    return {first,
            parts.stride,
            ranks,
            weights,
            row_of(shared, row) + column,
            row_of(routing.logits, row) + routing.shared_gate_column,
            routing.scale};
  }

  template <int kCount>
  __device__ Floats<kCount> add_to(Floats<kCount> total) const {
    constexpr int kTogether = 8;  // Parts that are on their way at once.
    const auto add = [&](const Floats<kCount>& part, float weight) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) total.values[i] = fmaf(part.values[i], weight, total.values[i]);
    };
    const Floats<kCount> shared = load_floats<kCount>(shared_part);
    const float gate = *shared_gate;
    const auto add_some = [&](int first) {
      Floats<kCount> some[kTogether];
      float factors[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        some[i] = load_floats<kCount>(parts + min(first + i, ranks - 1) * stride);
        factors[i] = first + i < ranks ? weights[first + i] : 0;
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) add(some[i], factors[i]);
    };
    // Apart from the loop, or the compiler would wait for the gate before it asks for any part.
    add_some(0);
#pragma unroll 1
    for (int first = kTogether; first < ranks; first += kTogether) add_some(first);
    add(shared, sigmoid(gate) * shared_scale);
    return total;
  }
};

// Adds up the experts' outputs for 8 columns of a row. Called as a function, it also stores the sum.
struct Combination {
  Routing routing;
  Rows parts;
  Rows shared;
  Rows sum;
  Write write = Write::kAdd;

  __device__ Octet operator()(int row, int column) const {
    const Octet total = add_up(row, column);
    store_floats(total, row_of(sum, row) + column);
    return total;
  }

  __device__ Octet add_up(int row, int column) const {
    const Octet start = write == Write::kAdd ? load_floats<8>(row_of(sum, row) + column) : Octet{};
    return zero_past(Terms::of(routing, parts, shared, row, column).add_to(start), sum.width - column);
  }
};

}  // namespace sluice::cuda
