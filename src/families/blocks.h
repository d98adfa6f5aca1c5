// Parts that several families have, under the same names.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/network.h"
#include "model/pass.h"
#include "model/tensors.h"

namespace sluice {

struct AttentionWeights {
  // llama.cpp rotates neighbours in some families. It then stores the two halves of a head of q or k dealt out in turn.
  enum class GgufHeads : uint8_t { kPlain, kAlternating };

  explicit AttentionWeights(const Tensors& tensors, GgufHeads heads = GgufHeads::kPlain);

  Projection qkv;
  Attention attention;
  Projection out;
};

// The second matrix may also lie under the first, in one GGUF tensor of that name.
void spell_merged_in_gguf(const std::string& name, Tensors::MatrixSpec& first, Tensors::MatrixSpec& second);

Norm declare_input_norm(const Tensors& tensors);
// What takes a norm's place in a model with several streams. With `writes`, it also weighs the block's output.
StreamGate declare_stream_gate(const Tensors& tensors, const std::string& name, const std::string& gguf, bool writes);
// The first of a layer's two.
StreamGate declare_input_gate(const Tensors& tensors);
// The layer's own MLP.
MlpWeights declare_mlp(const Tensors& tensors);
// Stacked experts as GGUF has them, with gate and up together or apart.
std::vector<ExpertSpelling> gguf_expert_spellings();
// The router, the routed experts and any shared one, under Qwen's names.
ExpertWeights declare_qwen_experts(const Tensors& tensors);

// The experts or the MLP, as the layer's spec says.
struct QwenFeedForward {
  QwenFeedForward() = default;
  explicit QwenFeedForward(const Tensors& tensors);

  void add(Pass& pass, Rows in) const { experts ? pass.add_experts(*experts, in) : pass.add_mlp(mlp, in); }

  std::optional<ExpertWeights> experts;
  MlpWeights mlp;
};

// What lies around the layers. A drafter has only the last norm or gate.
WeightMatrix declare_embeddings(const Tensors& tensors);
void declare_output(const Tensors& tensors, const WeightMatrix& embeddings, Network& network);

// A network whose layers are all of one type. That declares its tensors when it is made, and has run(Pass&).
template <class Layer>
class Stack final : public Network {
 public:
  explicit Stack(const Tensors& tensors, const auto&... settings) {
    const WeightMatrix embeddings = declare_embeddings(tensors);
    for (int i = 0; i < std::ssize(tensors.config().layers); ++i)
      layers_.emplace_back(tensors.in_layer(i), settings...);
    declare_output(tensors, embeddings, *this);
  }

  void run_layer(Pass& pass, int index) const override { layers_[index].run(pass); }

 private:
  std::vector<Layer> layers_;
};

// For ModelConfig::build. Each layer is made from its tensors and `settings`.
template <class Layer>
auto stack_of(auto... settings) {
  return [=](const Tensors& tensors) { return std::make_unique<Stack<Layer>>(tensors, settings...); };
}

}  // namespace sluice
