#include "model/weights.h"

#include "backend/arena.h"
#include "base/error.h"

namespace sluice {
namespace {

bool is_in_core(const ModelSource& source, const Tensor& tensor) {
  return tensor.part == Tensor::Part::kCore && (tensor.name != kEmbeddingName || source.config().tied_embeddings);
}

// Describes the layers in terms of the loaded tensors.
class LayerBuilder {
 public:
  LayerBuilder(const ModelConfig& config, const StateLayout& layout, const Weights& weights)
      : config_(config),
        state_(layout),
        weights_(weights),
        kv_offset_(config.role == ModelRole::kModel ? 0 : layout.drafter_kv_offset) {}

  // Layers must be asked for in order.
  Layer layer(int index) {
    const std::string prefix = fmt::format("layers.{}.", index);
    Layer layer{.index = index,
                .input_norm = weights_.norm_called(prefix + "input_layernorm"),
                .post_attention_norm = weights_.norm_called(prefix + "post_attention_layernorm"),
                .routed = config_.layers[index].routed};
    config_.layers[index].delta_net ? add_delta_net(prefix + "linear_attn.", layer)
                                    : add_attention(prefix + "self_attn.", layer);
    if (!layer.routed) {
      layer.mlp = mlp(prefix + "mlp.");
    } else if (config_.moe.shared_width == 0) {
      layer.router = weights_.projection(prefix + "mlp.", {"gate"});
    } else {
      layer.router = weights_.projection(prefix + "mlp.", {"gate", "shared_expert_gate"});
      layer.mlp = mlp(prefix + "mlp.shared_expert.");
    }

    return layer;
  }

 private:
  Mlp mlp(const std::string& prefix) const {
    return {weights_.tensors.at(prefix + "gate_proj"), weights_.tensors.at(prefix + "up_proj"),
            weights_.tensors.at(prefix + "down_proj")};
  }

  void add_delta_net(const std::string& prefix, Layer& layer) {
    layer.in_proj = weights_.projection(prefix, {"in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"});
    layer.out_proj = weights_.projection(prefix, {"out_proj"});
    layer.delta_net = {.shape = config_.delta_net,
                       .conv = weights_.vector(prefix + "conv1d"),
                       .decay_rate = weights_.vector(prefix + "decay_rate"),
                       .dt_bias = weights_.vector(prefix + "dt_bias"),
                       .norm = weights_.norm_called(prefix + "norm"),
                       .z_start = layer.in_proj.starts[1],
                       .b_start = layer.in_proj.starts[2],
                       .a_start = layer.in_proj.starts[3],
                       .state_tiles = state_.state_tiles,
                       .state_offset = recurrent_offset_,
                       .history_offset = recurrent_offset_ + state_.delta_state_bytes};
    recurrent_offset_ += state_.delta_layer_bytes;
  }

  void add_attention(const std::string& prefix, Layer& layer) {
    layer.in_proj = weights_.projection(prefix, {"q_proj", "k_proj", "v_proj"});
    layer.out_proj = weights_.projection(prefix, {"o_proj"});
    layer.attention = {.shape = config_.attention,
                       .q_norm = config_.attention.qk_norm ? weights_.norm_called(prefix + "q_norm") : Norm{},
                       .k_norm = config_.attention.qk_norm ? weights_.norm_called(prefix + "k_norm") : Norm{},
                       .k_start = layer.in_proj.starts[1],
                       .v_start = layer.in_proj.starts[2],
                       .padded_size = round_up(config_.attention.head_size, kPanelRows),
                       .kv_offset = kv_offset_,
                       .page_bytes = state_.page_bytes,
                       .kv_type = state_.kv_type,
                       .head_bytes = state_.head_bytes(config_.attention),
                       .causal = config_.layers[layer.index].causal,
                       .window = config_.layers[layer.index].window};
    kv_offset_ += config_.attention.kv_heads * layer.attention.head_bytes;
  }

  const ModelConfig& config_;
  const StateLayout& state_;
  const Weights& weights_;
  size_t recurrent_offset_ = 0;
  size_t kv_offset_;
};

}  // namespace

size_t Weights::bytes(const ModelSource& source) {
  Arena arena;
  for (const Tensor& tensor : source.tensors()) {
    if (is_in_core(source, tensor)) arena.take<std::byte>(tensor.bytes());
  }
  return arena.used();
}

Weights::Weights(const ModelSource& source, Backend& backend, const StateLayout& layout)
    : region(backend.reserve(bytes(source))), norm_epsilon(source.config().norm_epsilon) {
  region->resize(bytes(source));
  Arena arena(region->data());
  for (const Tensor& tensor : source.tensors()) {
    if (!is_in_core(source, tensor)) continue;
    auto* data = arena.take<std::byte>(tensor.bytes());
    source.read_tensor(tensor,
                       [&](size_t offset, std::span<const std::byte> piece) { backend.write(data + offset, piece); });
    (tensors[tensor.name] = tensor.matrix).data = data;
  }
  const ModelConfig& config = source.config();
  const bool is_drafter = config.role != ModelRole::kModel;
  const int count = static_cast<int>(config.layers.size());
  LayerBuilder builder(config, layout, *this);
  for (int index = 0; index < count; ++index) {
    layers.push_back(builder.layer(index));
    // An early layer's rounding passes through all the routers after it, so precision buys most there.
    layers.back().precision = !is_drafter && index < divide_up(count, 5) ? Precision::kFine : Precision::kCoarse;
  }
  norm = norm_called("norm");
  if (!is_drafter) lm_head = projection("", {config.tied_embeddings ? kEmbeddingName : "lm_head"});
}

Projection Weights::projection(const std::string& prefix, std::initializer_list<const char*> names) const {
  Projection joined;
  for (const char* name : names) joined.add(tensors.at(prefix + name));
  return joined;
}

}  // namespace sluice
