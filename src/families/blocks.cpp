#include "families/blocks.h"

namespace sluice {
namespace {

using Role = Tensor::Role;

RowMap rows_from(int first) {
  return [first](int64_t row) { return first + row; };
}

RowMap alternating_halves(int head_size) {
  return [head_size](int64_t row) {
    const int half = head_size / 2;
    return row - row % head_size + row % half * 2 + row % head_size / half;
  };
}

MlpWeights declare_swiglu(const Tensors& tensors, const std::string& prefix, const std::string& gguf_ending, int width,
                          Role role) {
  const int hidden = tensors.hidden_size();
  return {tensors.matrix({prefix + "gate_proj", "ffn_gate" + gguf_ending, width, hidden, role}),
          tensors.matrix({prefix + "up_proj", "ffn_up" + gguf_ending, width, hidden, role}),
          tensors.matrix({prefix + "down_proj", "ffn_down" + gguf_ending, hidden, width, role})};
}

}  // namespace

AttentionWeights::AttentionWeights(const Tensors& tensors, GgufHeads heads) {
  const AttentionShape& shape = tensors.spec().attention.value();
  const int hidden = tensors.hidden_size();
  const RowMap rotated = heads == GgufHeads::kAlternating ? alternating_halves(shape.head_size) : nullptr;
  const auto input = [&](const char* name, const char* gguf, int rows, const RowMap& row) {
    return tensors.matrix({.name = name,
                           .rows = rows,
                           .columns = hidden,
                           .role = Role::kAttention,
                           .gguf_spellings = {{.name = gguf, .row = row}}});
  };
  qkv = Projection::of({input("self_attn.q_proj", "attn_q", shape.query_width(), rotated),
                        input("self_attn.k_proj", "attn_k", shape.key_width(), rotated),
                        input("self_attn.v_proj", "attn_v", shape.key_width(), nullptr)});
  if (shape.qk_norm) {
    attention.q_norm = tensors.norm("self_attn.q_norm", "attn_q_norm", shape.head_size);
    attention.k_norm = tensors.norm("self_attn.k_norm", "attn_k_norm", shape.head_size);
  }
  if (const IndexShape& index = shape.index; index.heads > 0) {
    const int queries = index.heads * index.head_size;
    const auto part = [&](const std::string& name, int first, int rows) {
      // Its outputs are ranked, like a router's.
      return tensors.matrix(
          {.name = "self_attn.indexer." + name,
           .gguf = "indexer." + name,
           .rows = rows,
           .columns = hidden,
           .role = Role::kAttention,
           .is_gate = true,
           .checkpoint_spellings = {
               {"self_attn.indexer.index_qk_proj", {queries + index.head_size, hidden}, rows_from(first)}}});
    };
    qkv.add(part("q_proj", 0, queries));
    qkv.add(part("k_proj", queries, index.head_size));
    attention.index.q_norm = tensors.norm("self_attn.indexer.q_layernorm", "indexer.q_norm", index.head_size);
    attention.index.k_norm = tensors.norm("self_attn.indexer.k_layernorm", "indexer.k_norm", index.head_size);
  }
  out = Projection::of(
      {tensors.matrix({"self_attn.o_proj", "attn_output", hidden, shape.out_width(), Role::kAttention})});
}

void spell_merged_in_gguf(const std::string& name, Tensors::MatrixSpec& first, Tensors::MatrixSpec& second) {
  const std::vector<int64_t> merged{int64_t{first.rows} + second.rows, first.columns};
  first.gguf_spellings = {{name, merged}, {first.gguf}};
  second.gguf_spellings = {{name, merged, rows_from(first.rows)}, {second.gguf}};
}

Norm declare_input_norm(const Tensors& tensors) {
  return tensors.norm("input_layernorm", "attn_norm", tensors.hidden_size());
}

StreamGate declare_stream_gate(const Tensors& tensors, const std::string& name, const std::string& gguf, bool writes) {
  const StreamsShape& shape = tensors.config().streams;
  const int width = shape.joined_width();
  Tensors::MatrixSpec down{name + ".input_mix_weight_down", gguf + "_down", shape.rank, width};
  Tensors::MatrixSpec weights{name + ".block_inject_weight", gguf + "_inject", shape.count, width, Role::kOther, true};
  if (writes) {
    spell_merged_in_gguf(gguf + "_down_inject", down, weights);
    // mlx-lm merges them too, under the first one's name.
    const std::vector<int64_t> merged{shape.rank + shape.count, width};
    down.checkpoint_spellings = {{down.name, merged}, {down.name}};
    weights.checkpoint_spellings = {{down.name, merged, rows_from(shape.rank)}, {weights.name}};
  }
  StreamGate gate{shape, tensors.norm(name + ".hc_norm", gguf + "_norm", width)};
  gate.down.add(tensors.matrix(down));
  if (writes) gate.down.add(tensors.matrix(weights));
  gate.up.add(tensors.matrix({name + ".input_mix_weight_up", gguf + "_up", width, shape.rank}));
  return gate;
}

StreamGate declare_input_gate(const Tensors& tensors) {
  return declare_stream_gate(tensors, "attn_hyper_connection", "hc_attn", true);
}

MlpWeights declare_mlp(const Tensors& tensors) {
  return declare_swiglu(tensors, "mlp.", "", tensors.spec().mlp.value().width, Role::kOther);
}

std::vector<ExpertSpelling> gguf_expert_spellings() {
  return {{"ffn_gate_up_exps", "ffn_gate_up_exps", "ffn_down_exps"}, {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"}};
}

ExpertWeights declare_qwen_experts(const Tensors& tensors) {
  const MoeShape& moe = tensors.config().moe;
  const int hidden = tensors.hidden_size();
  ExpertWeights weights;
  weights.router.add(tensors.matrix({"mlp.gate", "ffn_gate_inp", moe.experts, hidden, Role::kRouter, true}));
  if (moe.shared_width > 0) {
    weights.router.add(
        tensors.matrix({"mlp.shared_expert_gate", "ffn_gate_inp_shexp", 1, hidden, Role::kRouter, true}));
    weights.shared = declare_swiglu(tensors, "mlp.shared_expert.", "_shexp", moe.shared_width, Role::kSharedExpert);
  }
  tensors.experts({.checkpoint = {{"mlp.switch_mlp.gate_proj", "mlp.switch_mlp.up_proj", "mlp.switch_mlp.down_proj"},
                                  {"mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj", "mlp.experts.down_proj"},
                                  // What save_pretrained makes of a stacked checkpoint.
                                  {"mlp.experts.{}.gate_proj", "mlp.experts.{}.up_proj", "mlp.experts.down_proj"},
                                  {"mlp.experts.{}.gate_proj", "mlp.experts.{}.up_proj", "mlp.experts.{}.down_proj"}},
                   .gguf = gguf_expert_spellings()});
  return weights;
}

QwenFeedForward::QwenFeedForward(const Tensors& tensors) {
  if (tensors.spec().routed) {
    experts = declare_qwen_experts(tensors);
  } else {
    mlp = declare_mlp(tensors);
  }
}

WeightMatrix declare_embeddings(const Tensors& tensors) {
  const ModelConfig& config = tensors.config();
  if (config.role != ModelRole::kModel) return {};
  return tensors.matrix({kEmbeddingName, "token_embd", config.vocabulary, config.hidden_size, Role::kEmbeddings});
}

void declare_output(const Tensors& tensors, const WeightMatrix& embeddings, Network& network) {
  const ModelConfig& config = tensors.config();
  const bool is_model = config.role == ModelRole::kModel;
  if (config.has_streams()) {
    network.final_gate =
        declare_stream_gate(tensors, "hyper_connection_mixer", is_model ? "output_hc" : "nextn.hc_head", false);
  } else {
    network.final_norm = tensors.norm("norm", is_model ? "output_norm" : "nextn.shared_head_norm", config.hidden_size);
  }
  if (!is_model) return;
  if (config.tied_embeddings) return network.head.add(embeddings);
  Tensors::MatrixSpec head{.name = "lm_head",
                           .gguf = "output",
                           .rows = config.vocabulary,
                           .columns = config.hidden_size,
                           .role = Role::kHead,
                           .checkpoint_spellings = {{.name = "language_model.lm_head", .has_prefix = false},
                                                    {.name = "lm_head", .has_prefix = false}}};
  if (!config.retrieval) return network.head.add(tensors.matrix(head));
  // A reranker reads two rows of its head once, and an embedding model none.
  head.part = Tensor::Part::kTable;
  if (config.retrieval->head == head.name) tensors.matrix(head);
  if (config.retrieval->head == kVerdictRowsName)
    tensors.matrix({kVerdictRowsName, kVerdictRowsName, 2, config.hidden_size, Role::kOther, true, head.part});
}

}  // namespace sluice
