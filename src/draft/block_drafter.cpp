// DFlash and DFlash2, which fill in a whole block of masked tokens in one pass.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/ranking.h"
#include "draft/learned_drafter.h"

namespace sluice {
namespace {

// DFlash2's rows are drafted side by side, so each pick is weighed by how well it follows the pick before.
class Selector {
 public:
  explicit Selector(const DrafterParts& parts)
      : predecessors_(parts.source, "candidate_selector.predecessor_codebook", parts.table_place),
        successors_(parts.source, "candidate_selector.successor_codebook", parts.table_place),
        weights_(parts.source.config().block.selector_rank),
        code_(weights_.size()) {}

  void rescore(std::span<Ranked> candidates, int32_t previous, std::span<const float> hidden) {
    predecessors_.look_up(previous, weights_.data());
    for (Ranked& candidate : candidates) {
      successors_.look_up(candidate.id, code_.data());
      for (size_t i = 0; i < code_.size(); ++i) candidate.value += weights_[i] * hidden[i] * code_[i];
    }
  }

 private:
  Embedding predecessors_;
  Embedding successors_;
  std::vector<float> weights_;
  std::vector<float> code_;
};

class BlockDrafter final : public LearnedDrafter {
 public:
  explicit BlockDrafter(const DrafterParts& parts)
      : LearnedDrafter(parts), shape_(config_.block), mask_(config_.hidden_size) {
    model_.embedding().look_up(shape_.mask_token, mask_.data());
    if (shape_.selector_rank > 0) selector_.emplace(parts);
  }

  int most_guesses(std::span<const int32_t>) const override { return std::min(kMaxGuesses, shape_.rows - 1); }
  int further_positions(int) const override { return shape_.rows; }

  void tap(int layer, const Pass& pass) override {
    const FollowingBuffers& buffers = following_.value();
    for (int index = 0; index < std::ssize(shape_.taps); ++index) {
      if (shape_.taps[index] != layer) continue;
      const Write write =
          index == std::ranges::min_element(shape_.taps) - shape_.taps.begin() ? Write::kSet : Write::kAdd;
      for_each_slice(0, buffers.context.count, [&](int first, int rows) {
        // Before a norm, a few channels are far larger than the rest.
        const Rows input = buffers.input.slice(0, rows).with(Precision::kFine);
        backend_.copy(pass.buffers.residual.slice(first, rows), input);
        backend_.linear(fc_part(index), input, buffers.context.slice(first, rows), write);
      });
    }
  }

  void finish(const Pass& pass, std::span<const Segment> kept) override {
    const Timeline::Span span(&timeline_, Activity::kDense, "following");
    const FollowingBuffers& buffers = following_.value();
    for (const Segment& whole : kept) {
      for_each_slice(whole.first_row, whole.rows, [&](int first, int rows) {
        const Segment segment{nullptr, whole.kv, whole.position + first - whole.first_row, 0, rows};
        const Rows input = buffers.input.slice(0, rows);
        begin_slice(pass.batch.path, segment);
        backend_.rms_norm(weights().norm_called("hidden_norm"), buffers.context.slice(first, rows), input);
        store_keys(segment, input);
      });
    }
  }

  // The block's own keys lie past the sequence's end, where those of the real tokens will replace them.
  std::vector<int32_t> guess(const DraftRequest& request, std::byte* workspace) override {
    const Timeline::Span span(&timeline_, Activity::kDense, "drafting");
    const DraftingBuffers drafting(config_, backend_, workspace);
    const Workspace& buffers = drafting.layers;
    const Segment segment{nullptr, request.sequence->kv(), request.sequence->length(), 0, shape_.rows};
    backend_.begin(Path::kDecode, {&segment, 1}, config_, buffers.size, buffers.scratch);
    model_.writer().write(buffers.residual, [&](int row, float* out) {
      if (row == 0) return model_.embedding().look_up(request.tokens.back(), out);
      std::ranges::copy(mask_, out);
    });
    write_rotation(buffers.rotation, segment.position);
    for (const Layer& layer : weights().layers) run_layer(layer, drafting);
    backend_.rms_norm(weights().norm, buffers.residual, buffers.normed);
    return pick(request, drafting);
  }

 private:
  void run_layer(const Layer& layer, const DraftingBuffers& drafting) {
    const Workspace& buffers = drafting.layers;
    add_branch(layer, layer.input_norm, "attention_conv", drafting, [&](Rows in, Rows out, Write write) {
      const Rows mixed = buffers.attention_out.with(layer.precision);
      backend_.linear(layer.in_proj, in, buffers.projected, Write::kSet);
      backend_.attention(layer.attention, {0, 1, 0, shape_.rows}, buffers.projected, buffers.rotation, mixed);
      backend_.linear(layer.out_proj, mixed, out, write);
    });
    add_branch(layer, layer.post_attention_norm, "mlp_conv", drafting,
               [&](Rows in, Rows out, Write write) { backend_.mlp(layer.mlp, in, out, write); });
  }

  // DFlash2 has a convolution along the block on each side of a branch.
  void add_branch(const Layer& layer, const Norm& norm, const char* convolution, const DraftingBuffers& drafting,
                  FunctionRef<void(Rows, Rows, Write)> branch) {
    const Rows& residual = drafting.layers.residual;
    const Rows normed = drafting.layers.normed.with(layer.precision);
    backend_.rms_norm(norm, residual, normed);
    if (shape_.conv_group == 0) return branch(normed, residual, Write::kAdd);
    const std::string prefix = fmt::format("layers.{}.{}.", layer.index, convolution);
    const auto side = [&](int index) {
      const int start = 2 * index * config_.hidden_size;
      return RowConvolution{weights().vector(prefix + "base_kernel") + start, drafting.kernels,
                            start / shape_.conv_group, shape_.conv_group};
    };
    backend_.linear(weights().projection(prefix, {"kernel_projection"}), normed, drafting.kernels, Write::kSet);
    backend_.convolve(side(0), normed, drafting.convolved, Write::kSet);
    branch(drafting.convolved, drafting.branch, Write::kSet);
    backend_.convolve(side(1), drafting.branch, residual, Write::kAdd);
  }

  // Valid until the back end's next operation.
  std::span<const float> view_row(Rows rows, int row) const {
    const auto* values = static_cast<const float*>(backend_.view(rows.row(row), rows.width * sizeof(float)));
    return {values, values + rows.width};
  }

  // Row 0 holds the token that is known.
  std::vector<int32_t> pick(const DraftRequest& request, const DraftingBuffers& drafting) {
    const Rows hidden = drafting.layers.normed.slice(1, request.count).with(Precision::kCoarse);
    if (selector_) {
      backend_.linear(weights().projection("candidate_selector.", {"hidden_projection"}), hidden,
                      drafting.kernels.slice(0, hidden.count), Write::kSet);
    }
    const Rows& logits = drafting.layers.logits;
    std::vector<int32_t> guesses;
    for (int row = 0; row < hidden.count; ++row) {
      if (row % logits.count == 0) {
        const int rows = std::min(logits.count, hidden.count - row);
        backend_.linear(model_.weights().lm_head, hidden.slice(row, rows), logits.slice(0, rows), Write::kSet);
      }
      const std::span<const float> own = view_row(logits, row % logits.count);
      if (request.on_logits) request.on_logits(own);
      std::vector<Ranked> candidates = find_largest(own, std::max(1, shape_.selector_candidates));
      if (candidates.empty()) break;
      if (selector_)
        selector_->rescore(candidates, row == 0 ? request.tokens.back() : guesses.back(),
                           view_row(drafting.kernels, row));
      guesses.push_back(std::ranges::max_element(candidates, {}, &Ranked::value)->id);
    }
    return guesses;
  }

  const BlockDraftShape& shape_;
  std::vector<float> mask_;
  std::optional<Selector> selector_;
};

}  // namespace

std::unique_ptr<LearnedDrafter> load_block_drafter(const DrafterParts& parts) {
  return std::make_unique<BlockDrafter>(parts);
}

}  // namespace sluice
