#pragma once

// What the kernels of the residual streams share.

#include "backend/cuda/combination.cuh"
#include "backend/cuda/fragments.cuh"

namespace sluice::cuda {

constexpr int kUsualStreams = 4;
constexpr int kMostFusedWidth = 4096;
constexpr int kRankBlocks = 6;
constexpr int kBlockPanels = kBlockColumns / kPanelRows;

template <int kCount>
__device__ inline void add_weighted(const Floats<kCount>& branch, float logit, Floats<kCount>& stream) {
  const float weight = 2 * sigmoid(logit);
#pragma unroll
  for (int i = 0; i < kCount; ++i) stream.values[i] = fmaf(branch.values[i], weight, stream.values[i]);
}

inline bool is_usual(Format format) {
  return (format.bits == 4 || format.bits == 8) && (format.group == 32 || format.group == 64) &&
         (format.scheme == Scheme::kAffine || format.scheme == Scheme::kSymmetric);
}

// Gates with the sizes and formats of the published conversions are read in fewer kernels.
inline bool can_fuse_gate(const StreamGate& gate) {
  const StreamsShape& shape = gate.shape;
  const Format down = gate.down.matrices[0].format;
  return shape.count <= kUsualStreams && shape.width % kBlockColumns == 0 && shape.width <= kMostFusedWidth &&
         shape.rank <= kRankBlocks * kBlockColumns && is_usual(down) &&
         gate.down.matrices[gate.down.count - 1].format == down && is_usual(gate.up.matrices[0].format);
}

template <class Pick>
auto with_usual_codec(Format format, Pick pick) {
  if (format.bits == 4) return format.group == 32 ? pick(Codec<4, 32>()) : pick(Codec<4, 64>());
  return format.group == 32 ? pick(Codec<8, 32>()) : pick(Codec<8, 64>());
}

// Adds up what each stream has given a row of gates on the way down. Each of a block's first kThreads has four columns.
class GateSums {
 public:
  static constexpr int kThreads = kRankBlocks * kBlockColumns / 4 + kWarp;

  // `gates` is null if the logits of the streams' weights are not wanted.
  __device__ GateSums(const StreamsShape& shape, const float* partials, float* gates)
      : count_(shape.count), apart_(shape.gates_width()), is_hidden_(4 * static_cast<int>(threadIdx.x) < shape.rank) {
    const bool has_weights = gates && threadIdx.x == kThreads - 1;
    partials_ = early(partials + (is_hidden_ ? 4 * threadIdx.x : has_weights ? shape.weights_start() : 0));
    weights_ = early(has_weights ? gates + shape.weights_start() : nullptr);
    is_in_block_ = static_cast<int>(threadIdx.x) / 16 * kBlockColumns < shape.rank;
  }

  // Stores those logits, and rounds the input of the way up into `hidden`.
  __device__ void store(WideBlock* hidden) const {
    Quad parts[kUsualStreams] = {}, sum{};
#pragma unroll
    for (int stream = 0; stream < kUsualStreams; ++stream) {
      if (stream < count_) parts[stream] = load_floats<4>(partials_ + stream * apart_);
    }
#pragma unroll
    for (int i = 0; i < 4 * kUsualStreams; ++i) sum.values[i % 4] += parts[i / 4].values[i % 4];
    if (weights_) store_floats(sum, weights_);
#pragma unroll
    for (float& value : sum.values) value = silu(is_hidden_ ? value : 0);
    round_block(sum, is_in_block_, hidden + threadIdx.x / 16);
  }

 private:
  int count_, apart_;
  bool is_hidden_, is_in_block_;
  const float* partials_;
  float* weights_;
};

// A decode step's write, if there is one, and its read.
void read_in_decode_step(const Queue& queue, const StreamGate& gate, const StreamWrite& write, Rows gates,
                         const StreamScratch& scratch, Rows out);
// A prompt's read, from the normed streams in the scratch.
void read_in_prompt(const Queue& queue, const StreamGate& gate, Rows gates, const StreamScratch& scratch, Rows out);

}  // namespace sluice::cuda
