#include "model/weights.h"

#include <map>

#include "backend/arena.h"
#include "base/error.h"
#include "model/sequence.h"

namespace sluice {
namespace {

bool is_in_core(const ModelSource& source, const Tensor& tensor) {
  return tensor.part == Tensor::Part::kCore && (tensor.name != kEmbeddingName || source.config().tied_embeddings);
}

// Copies the tensors in, and then describes the layers in terms of them.
class WeightLoader {
 public:
  WeightLoader(const ModelSource& source, Backend& backend, Region& region)
      : config_(source.config()), state_(config_) {
    Arena arena(region.data());
    for (const Tensor& tensor : source.tensors()) {
      if (!is_in_core(source, tensor)) continue;
      auto* data = arena.take<std::byte>(tensor.bytes());
      source.read_tensor(tensor,
                         [&](size_t offset, std::span<const std::byte> piece) { backend.write(data + offset, piece); });
      (loaded_[tensor.name] = tensor.matrix).data = data;
    }
  }

  Norm norm(const std::string& name) const { return {vector(name), config_.norm_epsilon}; }

  Projection projection(const std::string& prefix, std::initializer_list<const char*> names) const {
    Projection projection;
    for (const char* name : names) projection.add(loaded_.at(prefix + name));
    return projection;
  }

  // Layers must be asked for in order.
  Layer layer(int index) {
    const std::string prefix = fmt::format("layers.{}.", index);
    Layer layer{.index = index,
                .input_norm = norm(prefix + "input_layernorm"),
                .post_attention_norm = norm(prefix + "post_attention_layernorm"),
                .routed = config_.layers[index].routed};
    config_.layers[index].delta_net ? add_delta_net(prefix + "linear_attn.", layer)
                                    : add_attention(prefix + "self_attn.", layer);
    if (!layer.routed) {
      layer.mlp = mlp(prefix + "mlp.");
    } else if (config_.moe.shared_width == 0) {
      layer.router = projection(prefix + "mlp.", {"gate"});
    } else {
      layer.router = projection(prefix + "mlp.", {"gate", "shared_expert_gate"});
      layer.mlp = mlp(prefix + "mlp.shared_expert.");
    }

    return layer;
  }

 private:
  const float* vector(const std::string& name) const { return reinterpret_cast<const float*>(loaded_.at(name).data); }

  Mlp mlp(const std::string& prefix) const {
    return {loaded_.at(prefix + "gate_proj"), loaded_.at(prefix + "up_proj"), loaded_.at(prefix + "down_proj")};
  }

  void add_delta_net(const std::string& prefix, Layer& layer) {
    layer.in_proj = projection(prefix, {"in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"});
    layer.out_proj = projection(prefix, {"out_proj"});
    layer.delta_net = {.shape = config_.delta_net,
                       .conv = vector(prefix + "conv1d"),
                       .decay_rate = vector(prefix + "decay_rate"),
                       .dt_bias = vector(prefix + "dt_bias"),
                       .norm = norm(prefix + "norm"),
                       .z_start = layer.in_proj.starts[1],
                       .b_start = layer.in_proj.starts[2],
                       .a_start = layer.in_proj.starts[3],
                       .state_tiles = state_.state_tiles,
                       .state_offset = recurrent_offset_,
                       .history_offset = recurrent_offset_ + state_.delta_state_bytes};
    recurrent_offset_ += state_.delta_layer_bytes;
  }

  void add_attention(const std::string& prefix, Layer& layer) {
    layer.in_proj = projection(prefix, {"q_proj", "k_proj", "v_proj"});
    layer.out_proj = projection(prefix, {"o_proj"});
    layer.attention = {.shape = config_.attention,
                       .q_norm = config_.attention.qk_norm ? norm(prefix + "q_norm") : Norm{},
                       .k_norm = config_.attention.qk_norm ? norm(prefix + "k_norm") : Norm{},
                       .k_start = layer.in_proj.starts[1],
                       .v_start = layer.in_proj.starts[2],
                       .padded_size = state_.padded_head_size,
                       .kv_offset = kv_offset_,
                       .page_bytes = state_.page_bytes};
    kv_offset_ += state_.kv_layer_bytes;
  }

  const ModelConfig& config_;
  StateLayout state_;
  std::map<std::string, Matrix> loaded_;
  size_t recurrent_offset_ = 0;
  size_t kv_offset_ = 0;
};

}  // namespace

size_t Weights::bytes(const ModelSource& source) {
  Arena arena;
  for (const Tensor& tensor : source.tensors()) {
    if (is_in_core(source, tensor)) arena.take<std::byte>(tensor.bytes());
  }
  return arena.used();
}

Weights::Weights(const ModelSource& source, Backend& backend) : region(backend.reserve(bytes(source))) {
  region->resize(bytes(source));
  WeightLoader loader(source, backend, *region);
  const int count = static_cast<int>(source.config().layers.size());
  for (int index = 0; index < count; ++index) {
    layers.push_back(loader.layer(index));
    // An early layer's rounding passes through all the routers after it, so precision buys most there.
    layers.back().precision = index < divide_up(count, 5) ? Precision::kFine : Precision::kCoarse;
  }
  norm = loader.norm("norm");
  lm_head = loader.projection("", {source.config().tied_embeddings ? kEmbeddingName : "lm_head"});
}

}  // namespace sluice
