// Qwen3: attention with normed queries and keys, and an MLP or routed experts.
#include "families/blocks.h"
#include "families/config_fields.h"
#include "families/family.h"

namespace sluice {
namespace qwen3 {
namespace {

constexpr int kDenseHeadSize = 128;

struct Layer {
  explicit Layer(const Tensors& tensors)
      : input_norm(declare_input_norm(tensors)),
        self_attn(tensors),
        post_attention_norm(tensors.norm("post_attention_layernorm", "ffn_norm", tensors.hidden_size())),
        feed_forward(tensors) {}

  void run(Pass& pass) const {
    pass.mix([&](Rows x) {
      const Rows qkv = pass.linear(self_attn.qkv, pass.norm(input_norm, x));
      pass.add_linear(self_attn.out, pass.attention(self_attn.attention, qkv), x);
    });
    feed_forward.add(pass, pass.norm(post_attention_norm, pass.residual()));
  }

  Norm input_norm;
  AttentionWeights self_attn;
  Norm post_attention_norm;
  QwenFeedForward feed_forward;
};

template <bool kHasExperts>
void read_config(const JsonFields& text, ModelConfig& config) {
  AttentionShape attention = read_attention(text, config, kHasExperts ? std::nullopt : std::optional(kDenseHeadSize));
  attention.qk_norm = text.flag("use_qk_norm", true);
  give_all_layers(text, config, attention);
  read_mlps_and_experts(text, config, kHasExperts);
  if (config.moe.experts > 0) config.moe.renormalize = text.flag("norm_topk_prob", false);
  config.build = stack_of<Layer>();
}

template <bool kHasExperts>
void translate(GgufConfig& config) {
  config.require_head_size("rope.dimension_count");
  translate_mlps_and_experts(config, kHasExperts);
}

}  // namespace
}  // namespace qwen3

std::vector<Family> qwen3_families() {
  return {{"qwen3_moe", "qwen", "qwen3", qwen3::read_config<true>, {"qwen3moe", "qwen2", qwen3::translate<true>}},
          {"qwen3", "qwen", "qwen3", qwen3::read_config<false>, {"qwen3", "qwen2", qwen3::translate<false>}}};
}

}  // namespace sluice
