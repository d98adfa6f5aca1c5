// The model's own multi-token-prediction head. Its position t joins the model's output at t with the token at t + 1,
// so its cache lags one position behind, and the sequence carries the last output until the next token is known.

#include "base/ranking.h"
#include "draft/learned_drafter.h"

namespace sluice {
namespace {

// Each guess feeds on the head's own last output, which it was not trained for, so later ones are rarely right.
constexpr int kLongestChain = 8;

class MtpDrafter final : public LearnedDrafter {
 public:
  explicit MtpDrafter(const DrafterParts& parts)
      : LearnedDrafter(parts),
        state_offset_(parts.layout.drafter_state_offset),
        embedding_norm_(weights().norm_called("pre_fc_norm_embedding")),
        hidden_norm_(weights().norm_called("pre_fc_norm_hidden")),
        from_embedding_(fc_part(0)),
        from_hidden_(fc_part(1)) {}

  int most_guesses(std::span<const int32_t> tokens) const override { return tokens.size() > 1 ? kLongestChain : 0; }
  int further_positions(int count) const override { return count - 1; }

  void tap(int layer, const Pass& pass) override {
    if (layer != kEmbeddings) return;
    const FollowingBuffers& buffers = following_.value();
    for_each_slice(0, buffers.context.count, [&](int first, int rows) {
      backend_.rms_norm(embedding_norm_, pass.buffers.residual.slice(first, rows), buffers.input.slice(0, rows));
      backend_.linear(from_embedding_, buffers.input.slice(0, rows), buffers.context.slice(first, rows), Write::kSet);
    });
  }

  void finish(const Pass& pass, std::span<const Segment> kept) override {
    const Timeline::Span span(&timeline_, Activity::kDense, "following");
    const Rows& residual = pass.buffers.residual;
    for (size_t i = 0; i < kept.size(); ++i) {
      const Segment& segment = kept[i];
      const int skipped = segment.position == 0 ? 1 : 0;
      for_each_slice(segment.first_row + skipped, segment.rows - skipped,
                     [&](int first, int rows) { take_in(pass, segment, first, rows); });
      backend_.copy(residual.slice(segment.first_row + segment.rows - 1, 1), carried(segment.recurrent));
      for (const SavePoint& point : pass.batch.entries[i].save_points) {
        const int row = point.length - segment.position - 1;
        if (row < 0 || row >= segment.rows) continue;
        backend_.read(std::span(point.snapshot->recurrent).subspan(state_offset_, sizeof(float) * residual.width),
                      residual.row(segment.first_row + row));
      }
    }
  }

  std::vector<int32_t> guess(const DraftRequest& request, std::byte* workspace) override {
    const Timeline::Span span(&timeline_, Activity::kDense, "drafting");
    const DraftingBuffers drafting(config_, backend_, workspace);
    const Workspace& buffers = drafting.layers;
    const BatchEntry entry{};
    const Batch batch{Path::kDecode, {&entry, 1}};
    Segment segment{nullptr, request.sequence->kv(), request.sequence->length() - 1, 0, 1};
    std::vector<int32_t> guesses;
    for (int32_t token = request.tokens.back(); std::ssize(guesses) < request.count; ++segment.position) {
      const Pass pass{batch, buffers, Slicing(batch, {&segment, 1}, 1)};
      backend_.begin(Path::kDecode, {&segment, 1}, config_, buffers.size, buffers.scratch);
      if (guesses.empty())
        backend_.rms_norm(model_.weights().norm, carried(request.sequence->recurrent()), buffers.normed);
      join(token, drafting);
      write_rotation(buffers.rotation, segment.position);
      layers_.run(pass, weights().layers[0]);
      backend_.rms_norm(weights().norm, buffers.residual, buffers.normed);
      const std::span<const float> logits(
          backend_.linear_and_view(model_.weights().lm_head, buffers.normed.with(Precision::kCoarse), buffers.logits),
          buffers.logits.width);
      if (request.on_logits) request.on_logits(logits);
      const std::vector<Ranked> best = find_largest(logits, 1);
      if (best.empty()) break;
      guesses.push_back(token = best[0].id);
    }
    return guesses;
  }

 private:
  Rows carried(std::byte* recurrent) const {
    return {reinterpret_cast<float*>(recurrent + state_offset_), 1, config_.hidden_size, config_.hidden_size};
  }

  // Each of these rows' embeddings meets the output of the row before.
  void take_in(const Pass& pass, const Segment& whole, int first, int rows) {
    const Norm& output_norm = model_.weights().norm;
    const Rows& residual = pass.buffers.residual;
    const Rows input = following_.value().input.slice(0, rows);
    const Rows context = following_.value().context.slice(first, rows);
    const Segment segment{nullptr, whole.kv, whole.position + first - whole.first_row - 1, 0, rows};
    begin_slice(pass.batch.path, segment);
    const Rows before = first == whole.first_row ? carried(whole.recurrent) : residual.slice(first - 1, 1);
    backend_.rms_norm(output_norm, before, input.slice(0, 1));
    if (rows > 1) backend_.rms_norm(output_norm, residual.slice(first, rows - 1), input.slice(1, rows - 1));
    backend_.rms_norm(hidden_norm_, input, input);
    backend_.linear(from_hidden_, input, context, Write::kAdd);
    backend_.rms_norm(weights().layers[0].input_norm, context, input);
    store_keys(segment, input);
  }

  // Starts the residual stream from a token and the output before it, which is in the normed row.
  void join(int32_t token, const DraftingBuffers& drafting) {
    const Rows& input = drafting.convolved;
    backend_.rms_norm(hidden_norm_, drafting.layers.normed, input);
    backend_.linear(from_hidden_, input, drafting.layers.residual, Write::kSet);
    model_.writer().write(drafting.branch, [&](int, float* out) { model_.embedding().look_up(token, out); });
    backend_.rms_norm(embedding_norm_, drafting.branch, input);
    backend_.linear(from_embedding_, input, drafting.layers.residual, Write::kAdd);
  }

  size_t state_offset_;
  Norm embedding_norm_;
  Norm hidden_norm_;
  Projection from_embedding_;
  Projection from_hidden_;
};

}  // namespace

std::unique_ptr<LearnedDrafter> load_mtp_drafter(const DrafterParts& parts) {
  return std::make_unique<MtpDrafter>(parts);
}

}  // namespace sluice
