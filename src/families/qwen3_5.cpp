// Qwen3.5 and 3.6, and Qwen3-Next before them. Most layers have a gated delta net, and the others gated attention.
#include "families/blocks.h"
#include "families/config_fields.h"
#include "families/family.h"
#include "families/hybrid_layers.h"

namespace sluice {
namespace qwen3_5 {
namespace {

enum class Variant : uint8_t { kDense, kMoe, kNext };

struct Layer {
  Layer(const Tensors& tensors, Variant variant)
      : input_norm(declare_input_norm(tensors)), mixer(tensors, variant == Variant::kNext) {
    post_attention_norm = tensors.norm("post_attention_layernorm", "post_attention_norm", tensors.hidden_size());
    feed_forward = QwenFeedForward(tensors);
  }

  void run(Pass& pass) const {
    pass.mix([&](Rows x) { mixer.add(pass, pass.norm(input_norm, x), x); });
    feed_forward.add(pass, pass.norm(post_attention_norm, pass.residual()));
  }

  Norm input_norm;
  HybridMixer mixer;
  Norm post_attention_norm;
  QwenFeedForward feed_forward;
};

template <Variant kVariant>
void read_config(const JsonFields& text, ModelConfig& config) {
  AttentionShape attention = read_hybrid_attention(text, config);
  attention.gated = text.flag("attn_output_gate", true);
  attention.qk_norm = text.flag("use_qk_norm", true);
  read_hybrid_layers(text, config, attention);
  if (config.first(&LayerSpec::delta_net).sigmoid_gate)
    text.reject("output_gate_type", "silu, the only supported activation");
  read_mlps_and_experts(text, config, kVariant != Variant::kDense);
  if (config.moe.experts > 0) {
    config.moe.shared_width = text.integer("shared_expert_intermediate_size", 0, kMaxWidth);
    config.moe.renormalize = kVariant != Variant::kNext || text.flag("norm_topk_prob", true);
  }
  config.stores_gains_less_one = true;
  config.may_have_mtp_head = true;
  config.build = stack_of<Layer>(kVariant);
}

template <Variant kVariant>
void translate(GgufConfig& config) {
  translate_hybrid_layers(config, kVariant != Variant::kNext);
  translate_mlps_and_experts(config, kVariant != Variant::kDense);
  if (kVariant != Variant::kDense)
    config.json["shared_expert_intermediate_size"] = config.integer("expert_shared_feed_forward_length", std::nullopt);
}

}  // namespace
}  // namespace qwen3_5

std::vector<Family> qwen3_5_families() {
  using enum qwen3_5::Variant;
  using qwen3_5::read_config, qwen3_5::translate;
  return {{"qwen3_5_moe", "qwen", "qwen3.5", read_config<kMoe>, {"qwen35moe", "qwen35", translate<kMoe>, true}},
          {"qwen3_5", "qwen", "qwen3.5", read_config<kDense>, {"qwen35", "qwen35", translate<kDense>, true}},
          {"qwen3_next", "qwen", "qwen3", read_config<kNext>, {"qwen3next", "qwen2", translate<kNext>}}};
}

}  // namespace sluice
