#pragma once

// What the kernels of the residual streams share.

#include "backend/cuda/combination.cuh"

namespace sluice::cuda {

constexpr int kUsualStreams = 4;
constexpr int kMostStreamThreads = 512;

// Eight columns of a row. A stream whose width is no multiple of 8 starts anywhere, and is moved float by float.
struct StreamColumns {
  const StreamsShape& shape;
  int column;

  __device__ Octet load(const float* row, int stream) const {
    const float* first = row + stream * shape.width + column;
    if (shape.width % 8 == 0) return load_octet(first);
    Octet octet;
#pragma unroll
    for (int i = 0; i < 8; ++i) octet.values[i] = column + i < shape.width ? first[i] : 0;
    return octet;
  }

  __device__ void store(const Octet& octet, float* row, int stream) const {
    float* first = row + stream * shape.width + column;
    if (shape.width % 8 == 0) return store_octet(octet, first);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (column + i < shape.width) first[i] = octet.values[i];
    }
  }
};

__device__ inline Octet load_branch(const StreamWrite& write, const Rows& shared_outputs, int row, int column) {
  if (!write.routing.experts) return load_input({write.branch}, row, column);
  return Combination{write.routing, write.expert_outputs, shared_outputs, write.branch, Write::kSet}.add_up(row,
                                                                                                            column);
}

__device__ inline void add_weighted(const Octet& branch, float logit, Octet& stream) {
  const float weight = 2 * sigmoid(logit);
#pragma unroll
  for (int i = 0; i < 8; ++i) stream.values[i] = fmaf(branch.values[i], weight, stream.values[i]);
}

// Whether the gate has the sizes and formats of the published conversions.
bool can_fuse_gate(const StreamGate& gate);
// A decode step's write, if there is one, and its read.
void read_with_fused_gate(const Queue& queue, const StreamGate& gate, const StreamWrite& write, Rows gates,
                          const StreamScratch& scratch, Rows out);

}  // namespace sluice::cuda
