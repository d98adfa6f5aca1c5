// Products of quantised weights and up to 64 tokens, whose rounded blocks all of a block's warps share.

#include "backend/cuda/products.cuh"
#include "backend/cuda/unit_pairs.cuh"

namespace sluice::cuda {
namespace {

constexpr int kFragments = kPromptTileRows / 8;
// Fragments go in pairs, which hide each other's latency.
constexpr int kTogether = 2;
// One stage is multiplied while the next arrives.
constexpr int kStageBlocks = 2;
constexpr int kStageColumns = kStageBlocks * kBlockColumns;

template <int kThreads, bool kIsWhole>
class StagedInputs {
 public:
  __device__ explicit StagedInputs(const Work& work)
      : quads_((work.product.matrix.columns + kBlockColumns - 1) / kBlockColumns * kBlockQuads),
        source_(reinterpret_cast<const uint4*>(
                    blocks_of(work.product.input.rows, work.in_row(min(row(), work.tile.rows - 1)))) +
                (blockIdx.y * quads_ + threadIdx.x % kRowThreads)),
        is_used_(row() < work.tile.rows) {}

  __device__ static WideBlock* blocks(int token, int stage) {
    __shared__ WideBlock rounded[kPromptTileRows][2][kStageBlocks];
    return rounded[token][stage % 2];
  }

  // Blocks past the matrix are zero. Tokens past the tile stay as they are, since their sums are dropped.
  __device__ void fetch(int stage) const {
    const int first = threadIdx.x % kRowThreads;
    uint4* target = reinterpret_cast<uint4*>(blocks(row(), stage)) + first;
#pragma unroll
    for (int i = 0; i < kStageQuads; i += kRowThreads) {
      if (!is_used_ || first + i >= kStageQuads) continue;
      if (kIsWhole || stage * kStageQuads + first + i < quads_) {
        copy_to_shared(target + i, source_ + stage * kStageQuads + i);
      } else {
        target[i] = {};
      }
    }
  }

 private:
  static constexpr int kStageQuads = kStageBlocks * kBlockQuads;
  static constexpr int kRowThreads = kThreads / kPromptTileRows;

  __device__ static int row() { return threadIdx.x / kRowThreads; }

  int quads_;
  const uint4* source_;
  bool is_used_;
};

template <class Codec, class Inputs, int kPanels>
__device__ inline void add_biases(const Stretch<Codec, kStageColumns> (&weights)[kPanels], int stage, int rows,
                                  float (&sums)[kPanels][kFragments][4]) {
  UnitBiases biases[kPanels];
#pragma unroll
  for (int p = 0; p < kPanels; ++p) {
    const auto own = weights[p].own_scaling(0);
    biases[p] = {own.scale, own.bias, Codec::kCentre};
  }
#pragma unroll
  for (int f = 0; f < kFragments; ++f) {
    if (f == kFragments / 2 && 8 * f >= rows) break;
    const uint32_t sum = UnitBiases::load_sum(Inputs::blocks(8 * f + lane_index() / 4, stage));
#pragma unroll
    for (int p = 0; p < kPanels; ++p) biases[p].accumulate(sum, sums[p][f]);
  }
}

// A warp with kPanels reads shared memory once for all of them.
template <class Codec, int kPanels, int kWarps, int kBlocks>
__global__ void __launch_bounds__(kWarps* kWarp, kBlocks) prompt_kernel(const __grid_constant__ Product product) {
  using Stage = Stretch<Codec, kStageColumns>;
  using Inputs = StagedInputs<kWarps * kWarp, Codec::kIsWhole>;
  using Weights = std::conditional_t<Codec::kPairsUnits, UnitPair<Codec>, Unpacked<Codec>>;
  using Tokens = std::conditional_t<Codec::kPairsUnits, PairTokens, EightTokens<Codec>>;
  const Work work(product, Path::kPrompt);
  await_earlier_kernels();
  if (work.tile.rows == 0) return;
  const Matrix& matrix = Codec::layout(product.matrix);
  const int first_panel = warp_index() * kPanels;
  const std::byte* panels[kPanels];
  Stage next[kPanels];
#pragma unroll
  for (int p = 0; p < kPanels; ++p) next[p].load(matrix, panels[p] = work.panel(first_panel + p), 0);
  const Inputs inputs(work);
  inputs.fetch(0);
  float sums[kPanels][kFragments][4] = {};
#pragma unroll
  for (int i = 0; i < kPanels * kFragments; ++i)
    work.start_sums(first_panel + i % kPanels, i / kPanels * 8, sums[i % kPanels][i / kPanels]);

  for (int stage = 0; stage * kStageColumns < matrix.columns; ++stage) {
    const bool has_next = (stage + 1) * kStageColumns < matrix.columns;
    Stage current[kPanels];
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
      current[p] = next[p];
      if (has_next) next[p].load(matrix, panels[p], (stage + 1) * kStageColumns);
    }
    await_copies();
    __syncthreads();
    if (has_next) inputs.fetch(stage + 1);
    if (work.first_panel + first_panel >= work.part.panels) continue;
    if constexpr (Codec::kAddsBiasesApart) add_biases<Codec, Inputs>(current, stage, work.tile.rows, sums);
#pragma unroll
    for (int step = 0; step < Stage::kSteps; step += Codec::kPairsUnits ? 2 : 1) {
      Weights weights[kPanels];
#pragma unroll
      for (int p = 0; p < kPanels; ++p) {
        if constexpr (Codec::kPairsUnits) {
          weights[p] = {current[p].unpack(matrix, step), current[p].unpack(matrix, step + 1)};
        } else {
          weights[p] = current[p].unpack(matrix, step);
        }
      }
      const auto block = [&](int token) -> const WideBlock& {
        return Inputs::blocks(token, stage)[Stage::block_of(step)];
      };
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        if (f % kTogether == 0 && f > 0 && 8 * f >= work.tile.rows) break;
        const int first = 8 * f + lane_index() % 4 * 2;
        const Tokens tokens(block(8 * f + lane_index() / 4), block(first), block(first + 1), Stage::half_of(step));
#pragma unroll
        for (int p = 0; p < kPanels; ++p) weights[p].accumulate(tokens, sums[p][f]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kPanels * kFragments; ++i)
    work.store_sums(first_panel + i % kPanels, i / kPanels * 8, sums[i % kPanels][i / kPanels]);
}

}  // namespace

// Only the leanest codes leave registers for a second panel, which is a quarter quicker. Pairs of units with biases
// gain from it too, if they get the registers of a third block.
ProductKernel choose_prompt_kernel(const Matrix& matrix) {
  return with_codec(matrix, []<class Codec>(Codec) {
    if constexpr (Codec::kIsFixed && Codec::kBits == 4 && Codec::kHasBias) {
      return ProductKernel{prompt_kernel < Codec, 2, 4, Codec::kPairsUnits ? 2 : 3 >, 2, 4};
    } else {
      return ProductKernel{prompt_kernel<Codec, 1, kBlockWarps, 2>};
    }
  });
}

}  // namespace sluice::cuda
