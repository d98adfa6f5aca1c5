// The model's own multi-token-prediction head. Its position t joins the model's output at t with the token at t + 1,
// so its cache lags one position behind, and the sequence carries the last output until the next token is known.

#include "base/ranking.h"
#include "draft/learned_drafter.h"
#include "families/blocks.h"
#include "families/drafters.h"
#include "families/model_config.h"

namespace sluice {
namespace mtp {
namespace {

// Each draft token feeds on the head's own last output, which it was not trained for, so later ones are rarely right.
constexpr int kLongestChain = 8;

// Of a model_type, as in the repositories that hold a head alone.
constexpr std::string_view kEnding = "_mtp";

// What the head has beyond one layer of its model's family.
struct Joint {
  explicit Joint(const Tensors& tensors)
      : embedding_norm(tensors.norm("pre_fc_norm_embedding", "nextn.enorm", tensors.hidden_size())),
        hidden_norm(tensors.norm("pre_fc_norm_hidden", "nextn.hnorm", tensors.config().residual_width())) {
    const int hidden = tensors.hidden_size();
    if (!tensors.config().has_streams()) {
      fc = tensors.matrix({"fc", "nextn.eh_proj", hidden, 2 * hidden});
      return;
    }
    // GGUF has the two side by side, as other families do.
    for (const int half : {0, 1}) {
      fc_halves[half] = tensors.matrix(
          {.name = half == 0 ? "fc_embedding" : "fc_hidden",
           .rows = hidden,
           .columns = hidden,
           .gguf_spellings = {
               {.name = "nextn.eh_proj", .shape = {hidden, int64_t{2} * hidden}, .first_column = half * hidden}}});
    }
  }

  Norm embedding_norm;
  Norm hidden_norm;
  WeightMatrix fc;
  std::array<WeightMatrix, 2> fc_halves;  // In its place, in a model with several streams.
};

class MtpDrafter : public LearnedDrafter {
 public:
  explicit MtpDrafter(const DrafterParts& parts)
      : LearnedDrafter(parts),
        joint_(layers_.weights.bind([](const Tensors& tensors) { return Joint(tensors); })),
        from_embedding_(half_of_fc(0)),
        from_hidden_(half_of_fc(1)),
        state_offset_(parts.context.layout.drafter_state_offset),
        self_attn_(layers_.weights.bind([](const Tensors& all) { return AttentionWeights(all.in_layer(0)); })) {}

  int most_tokens(std::span<const int32_t> tokens) const override { return tokens.size() > 1 ? kLongestChain : 0; }
  int further_positions(int count) const override { return count - 1; }

  void tap(int layer, const Pass& pass) override {
    if (layer != kEmbeddings) return;
    const ObservingBuffers& buffers = observing_.value();
    for_each_slice(0, buffers.context.count, [&](int first, int rows) {
      ops_.rms_norm(joint_.embedding_norm, pass.buffers().residual.slice(first, rows).columns(0, config_.hidden_size),
                    buffers.input.slice(0, rows));
      ops_.linear(from_embedding_, buffers.input.slice(0, rows), buffers.context.slice(first, rows), Write::kSet);
    });
  }

  void finish(const Pass& pass, std::span<const Segment> kept) override {
    const Timeline::Span span(&layers_.timeline, Activity::kDense, "updating the drafter");
    for (size_t i = 0; i < kept.size(); ++i) {
      const Segment& segment = kept[i];
      const std::span<const SavePoint> points = pass.batch().entries[i].save_points;
      // In stretches that end where a state is saved.
      for (int done = 0, end = 0; done < segment.rows; done = end) {
        end = segment.rows;
        for (const SavePoint& point : points) {
          if (point.length > segment.position + done) end = std::min(end, point.length - segment.position);
        }
        const int start = segment.position + done == 0 ? 1 : done;
        for_each_slice(segment.first_row + start, end - start,
                       [&](int first, int rows) { take_in(pass, segment, first, rows); });
        ops_.copy(pass.buffers().residual.slice(segment.first_row + end - 1, 1), carried(segment.recurrent));
        for (const SavePoint& point : points) {
          if (point.length != segment.position + end) continue;
          device_.read(std::span(point.snapshot->recurrent).subspan(state_offset_), segment.recurrent + state_offset_);
        }
      }
    }
  }

  std::vector<int32_t> draft(const DraftRequest& request, Ref<std::byte> workspace) override {
    const Timeline::Span span(&layers_.timeline, Activity::kDense, "drafting");
    const DraftingBuffers drafting(config_, device_, workspace);
    const Workspace& buffers = drafting.layers;
    const BatchEntry entry{};
    const Batch batch{Path::kDecode, {&entry, 1}};
    Segment segment{request.sequence->recurrent(), request.sequence->kv(), request.sequence->length() - 1, 0, 1};
    std::vector<int32_t> drafted;
    for (int32_t token = request.tokens.back(); std::ssize(drafted) < request.count; ++segment.position) {
      Pass pass(layers_, batch, buffers, {&segment, 1}, false);
      start_residual(drafted.empty() ? std::optional(carried(segment.recurrent)) : std::nullopt, token, drafting);
      write_rotation(buffers.rotation, segment.position);
      pass.run(nullptr);
      layers_.network->read_output(ops_, buffers.residual, buffers.stream_gates, buffers.normed);
      const std::span<const float> logits(
          model_.run_head(Path::kDecode, buffers.normed.with(Precision::kCoarse), buffers.logits),
          buffers.logits.width);
      if (request.on_logits) request.on_logits(logits);
      const std::vector<Ranked> best = find_largest(logits, 1);
      if (best.empty()) break;
      drafted.push_back(token = best[0].id);
    }
    return drafted;
  }

 protected:
  // Yields the layer's normed input, for rows whose embeddings have given `context`. The model's outputs before them
  // are the one row of `before`, and then `others`.
  virtual Rows join(Rows before, Rows others, Rows context) = 0;
  // From a token and the output before it: the model's, or without that the head's own last one.
  virtual void start_residual(std::optional<Rows> models, int32_t token, const DraftingBuffers& drafting) = 0;

  void embed(int32_t token, const DraftingBuffers& drafting, Rows out, Write write) {
    model_.writer().write(drafting.branch, [&](int, float* row) { model_.embedding().look_up(token, row); });
    ops_.rms_norm(joint_.embedding_norm, drafting.branch, drafting.input);
    ops_.linear(from_embedding_, drafting.input, out, write);
  }

  Joint joint_;
  Projection from_embedding_;
  Projection from_hidden_;

 private:
  Projection half_of_fc(int half) const {
    return config_.has_streams() ? Projection::of({joint_.fc_halves[half]}) : fc_part(joint_.fc, half);
  }

  Rows carried(Ref<std::byte> recurrent) const {
    return {(recurrent + state_offset_).as<float>(), 1, config_.residual_width(), config_.residual_width()};
  }

  // Each of these rows' embeddings meets the output of the row before.
  void take_in(const Pass& pass, const Segment& whole, int first, int rows) {
    const Rows& residual = pass.buffers().residual;
    begin_slice(pass.batch().path, {whole.recurrent, whole.kv, whole.position + first - whole.first_row - 1, 0, rows});
    const Rows before = first == whole.first_row ? carried(whole.recurrent) : residual.slice(first - 1, 1);
    store_keys(0, self_attn_.qkv, self_attn_.attention,
               join(before, residual.slice(first, rows - 1), observing_.value().context.slice(first, rows)));
  }

  size_t state_offset_;
  AttentionWeights self_attn_;
};

// Reads the model's output after its last norm.
class OneStreamHead final : public MtpDrafter {
 public:
  using MtpDrafter::MtpDrafter;

 private:
  Rows join(Rows before, Rows others, Rows context) override {
    const Rows input = observing_.value().input.slice(0, context.count);
    ops_.rms_norm(model_.final_norm(), before, input.slice(0, 1));
    if (others.count > 0) ops_.rms_norm(model_.final_norm(), others, input.slice(1, others.count));
    ops_.rms_norm(joint_.hidden_norm, input, input);
    ops_.linear(from_hidden_, input, context, Write::kAdd);
    ops_.rms_norm(input_norm_, context, input);
    return input;
  }

  void start_residual(std::optional<Rows> models, int32_t token, const DraftingBuffers& drafting) override {
    if (models) ops_.rms_norm(model_.final_norm(), *models, drafting.layers.normed);
    ops_.rms_norm(joint_.hidden_norm, drafting.layers.normed, drafting.input);
    ops_.linear(from_hidden_, drafting.input, drafting.layers.residual, Write::kSet);
    embed(token, drafting, drafting.layers.residual, Write::kAdd);
  }

  Norm input_norm_ = layers_.weights.bind([](const Tensors& all) { return declare_input_norm(all.in_layer(0)); });
};

// Reads the model's streams as they are, and projects each apart.
class StreamsHead final : public MtpDrafter {
 public:
  using MtpDrafter::MtpDrafter;

 private:
  Rows join(Rows before, Rows others, Rows context) override {
    const ObservingBuffers& buffers = observing_.value();
    const Rows streams = buffers.streams.slice(0, context.count), input = buffers.input.slice(0, context.count);
    ops_.copy(before, streams.slice(0, 1));
    if (others.count > 0) ops_.copy(others, streams.slice(1, others.count));
    project_streams(streams, context, buffers.stream.slice(0, context.count), input);
    ops_.read_streams(input_gate_, streams, buffers.gates.slice(0, context.count), input);
    return input;
  }

  void start_residual(std::optional<Rows> models, int32_t token, const DraftingBuffers& drafting) override {
    const Workspace& buffers = drafting.layers;
    if (models) ops_.copy(*models, buffers.residual);
    embed(token, drafting, buffers.branch, Write::kSet);
    project_streams(buffers.residual, buffers.branch, drafting.branch, drafting.input);
  }

  // Replaces each stream by its projection plus `embedded`. A product's rows start at a block, so it goes through
  // `one`.
  void project_streams(Rows streams, Rows embedded, Rows one, Rows input) {
    for (int first = 0; first < streams.width; first += one.width) {
      const Rows stream = streams.columns(first, one.width);
      ops_.copy(stream, one);
      ops_.rms_norm({joint_.hidden_norm.gain + first, joint_.hidden_norm.epsilon}, one, input);
      ops_.copy(embedded, one);
      ops_.linear(from_hidden_, input, one, Write::kAdd);
      ops_.copy(one, stream);
    }
  }

  StreamGate input_gate_ = layers_.weights.bind([](const Tensors& all) { return declare_input_gate(all.in_layer(0)); });
};

std::unique_ptr<LearnedDrafter> load(const DrafterParts& parts) {
  if (parts.context.source.config().has_streams()) return std::make_unique<StreamsHead>(parts);
  return std::make_unique<OneStreamHead>(parts);
}

}  // namespace
}  // namespace mtp

std::optional<ModelConfig> read_mtp_config(const JsonFields& top) {
  if (!top.text("model_type").ends_with(mtp::kEnding)) return std::nullopt;
  if (!top.has("text_config")) top.reject("text_config", "the model's config");
  // One attention layer, which has experts if any of the model's has.
  SortedJson one_layer = top["text_config"];
  const bool has_experts = read_decoder_config(top.object("text_config")).moe.experts > 0;
  one_layer["num_hidden_layers"] = 1;
  one_layer["layer_types"] = {"full_attention"};
  one_layer.erase("ple_layer_ids");
  one_layer["decoder_sparse_step"] = 1;
  one_layer["mlp_only_layers"] = has_experts ? SortedJson::array() : SortedJson::array({0});

  ModelConfig config = read_decoder_config({one_layer, top.file()});
  config.role = ModelRole::kMtpHead;
  config.tied_embeddings = false;
  config.drafter = {.kind = "mtp",
                    .fc = config.has_streams() ? "fc_hidden" : "fc",
                    .carried_floats = config.residual_width(),
                    .load = mtp::load};
  list_tensors(config, [&](const Tensors& tensors) {
    config.build(tensors);
    [[maybe_unused]] const mtp::Joint joint(tensors);
  });
  return config;
}

std::shared_ptr<const FileSet> make_mtp_files(const FileSet& files) {
  const auto document = read_json_file<SortedJson>(files, "config.json");
  const JsonFields top(document, files.describe("config.json"));
  SortedJson text = top.has("text_config") ? top["text_config"] : document;
  for (const char* key : {"quantization", "quantization_config"}) text.erase(key);
  text["model_type"] = top.text("model_type");
  return make_drafter_files(
      files.describe(), {{"model_type", top.text("model_type") + std::string(mtp::kEnding)}, {"text_config", text}});
}

}  // namespace sluice
