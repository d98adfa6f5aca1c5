// BERT: an encoder that embeds a text, or scores a query and a document. model/text_encoder.cpp computes with it.
#include "families/bert.h"

#include "families/config_fields.h"
#include "families/retrieval_fields.h"
#include "model/tensors.h"

namespace sluice {
namespace bert {
namespace {

using Role = Tensor::Role;

// Attention keeps a whole text's keys for each thread, and a batch holds a whole text.
constexpr int kMostPositions = 1 << 14;

void declare_linear(const Tensors& tensors, const std::string& name, int rows, int columns, Role role = Role::kOther) {
  tensors.matrix({.name = name, .rows = rows, .columns = columns, .role = role, .is_gate = rows == 1});
  tensors.vector(name + ".bias", {{name + ".bias"}}, {}, rows);
}

// Checkpoints that came from TensorFlow say gamma and beta.
void declare_layer_norm(const Tensors& tensors, const std::string& name) {
  tensors.vector(name, {{name + ".gamma"}, {name + ".weight"}}, {}, tensors.hidden_size());
  tensors.vector(name + ".bias", {{name + ".beta"}, {name + ".bias"}}, {}, tensors.hidden_size());
}

void declare(const Tensors& tensors, const EncoderShape& shape, bool reranks) {
  const ModelConfig& config = tensors.config();
  const int hidden = config.hidden_size;
  tensors.matrix({.name = kEmbeddingName,
                  .rows = config.vocabulary,
                  .columns = hidden,
                  .role = Role::kEmbeddings,
                  .checkpoint_spellings = {{"embeddings.word_embeddings"}}});
  // These are small, and their rounding would reach every token.
  tensors.matrix({"embeddings.position_embeddings", "", config.max_positions, hidden, Role::kOther, true});
  tensors.matrix({"embeddings.token_type_embeddings", "", shape.token_types, hidden, Role::kOther, true});
  declare_layer_norm(tensors, "embeddings.LayerNorm");
  for (size_t index = 0; index < config.layers.size(); ++index) {
    const std::string layer = fmt::format("encoder.layer.{}.", index);
    for (const char* part : {"self.query", "self.key", "self.value", "output.dense"})
      declare_linear(tensors, layer + "attention." + part, hidden, hidden, Role::kAttention);
    declare_layer_norm(tensors, layer + "attention.output.LayerNorm");
    declare_linear(tensors, layer + "intermediate.dense", shape.mlp_width, hidden);
    declare_linear(tensors, layer + "output.dense", hidden, shape.mlp_width);
    declare_layer_norm(tensors, layer + "output.LayerNorm");
  }
  if (!reranks) return;
  declare_linear(tensors, "pooler.dense", hidden, hidden);
  declare_linear(tensors, "classifier", 1, hidden);
}

// Other heads would be dropped without a word, and the rest would pass for an embedding model.
bool has_score_head(const JsonFields& top) {
  const SortedJson& classes = top.list("architectures");
  const std::string name = !classes.empty() && classes[0].is_string() ? classes[0].get<std::string>() : "";
  if (name.ends_with("ForTokenClassification") || name.ends_with("ForQuestionAnswering"))
    fail("{}: {:.80} neither embeds nor reranks, which is all that Sluice does with BERT", top.file(), name);
  if (!name.ends_with("ForSequenceClassification")) return false;
  if (top.object("id2label").json().size() != 1 && top["num_labels"] != 1)
    fail("{}: this classifier has several labels, but a reranker must have one", top.file());
  return true;
}

EncoderShape read_shape(const JsonFields& top, int hidden_size) {
  if (top.text("position_embedding_type", "absolute") != "absolute") top.reject("position_embedding_type", "absolute");
  if (top.flag("is_decoder", false)) top.reject("is_decoder", "false");
  const std::string activation = top.text("hidden_act", "gelu");
  if (activation != "gelu" && activation != "gelu_new" && activation != "gelu_pytorch_tanh")
    top.reject("hidden_act", "gelu, gelu_new or gelu_pytorch_tanh");
  const int heads = top.integer("num_attention_heads", 1, kMaxHeads);
  if (hidden_size % (2 * heads) != 0 || hidden_size / heads > kMaxHeadSize)
    top.reject("num_attention_heads", fmt::format("such that a head's size is even, and at most {}", kMaxHeadSize));
  return {.heads = heads,
          .mlp_width = read_mlp(top).width,
          .token_types = static_cast<int>(top.integer("type_vocab_size", 1, 1024, 2)),
          .has_exact_gelu = activation == "gelu"};
}

}  // namespace
}  // namespace bert

std::optional<ModelConfig> read_bert_config(const JsonFields& top) {
  if (top["model_type"] != "bert") return std::nullopt;
  ModelConfig config;
  config.model_type = "bert";
  config.dialect = "qwen";  // Commands look one up before they learn that the model predicts no tokens.
  config.hidden_size = top.integer("hidden_size", 1, kMaxWidth);
  config.vocabulary = top.integer("vocab_size", 1, kMaxVocabulary);
  config.max_positions = top.integer("max_position_embeddings", 1, bert::kMostPositions, 512);
  config.norm_epsilon = top.number("layer_norm_eps", 0, 1).value_or(1e-12F);
  const EncoderShape shape = config.encoder.emplace(bert::read_shape(top, config.hidden_size));
  const AttentionShape attention{
      .heads = shape.heads, .kv_heads = shape.heads, .head_size = config.hidden_size / shape.heads, .causal = false};
  config.layers.assign(top.integer("num_hidden_layers", 1, kMaxLayers),
                       {.attention = attention, .mlp = MlpShape{shape.mlp_width}});
  RetrievalSpec& spec = config.retrieval.emplace(read_retrieval_spec(top, config));
  spec.reranks = bert::has_score_head(top);
  if (spec.reranks) spec.pooling = Pooling::kFirstToken;
  if (spec.reranks && shape.token_types < 2) top.reject("type_vocab_size", "2, for a query and a document");
  list_tensors(config, [&](const Tensors& tensors) { bert::declare(tensors, shape, spec.reranks); });
  return config;
}

}  // namespace sluice
