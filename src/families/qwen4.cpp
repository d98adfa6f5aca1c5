// Qwen4 and Qwen3.8-Flash-Next. They have Qwen3.5's blocks between several gated residual streams, attention that sees
// only the blocks that an index chooses, and in one layer a table of hashed n-grams.
#include <bit>
#include <numeric>

#include "families/blocks.h"
#include "families/config_fields.h"
#include "families/family.h"
#include "families/hybrid_layers.h"

namespace sluice {
namespace qwen4 {
namespace {

using Role = Tensor::Role;

enum class Variant : uint8_t { kDense, kMoe, kFlashNext };

constexpr int kMaxNgramSize = 4, kMaxHeadsPerNgram = 64;
constexpr int64_t kMaxTableRows = INT32_MAX;
constexpr int32_t kUsualImageToken = 248056;

NgramWeights declare_ngrams(const Tensors& tensors) {
  const NgramShape& shape = tensors.spec().ngrams.value();
  const int width = shape.streams.joined_width(), columns = tensors.config().ngrams.joined_width();
  const std::string table = "ple.ple_embedding.ngram_embedding";
  tensors.ngram_table("ple.table", {{table + ".shard_{}"}, {table + ".shards.{}"}, {table + ".{}"}, {table}},
                      "per_layer_token_embd");
  const auto norm = [&](const std::string& name) { return tensors.norm("ple." + name, "ple_" + name, width); };
  return {Projection::of({tensors.matrix({"ple.key_proj", "ple_key", width, columns}),
                          tensors.matrix({"ple.value_proj", "ple_value", shape.streams.width, columns})}),
          {shape, norm("norm_key"), norm("norm_query"), norm("norm_conv"),
           tensors.vector("ple.conv1d", {{"ple.conv1d.weight"}}, {{"ple_conv1d.weight"}}, width, shape.conv_taps,
                          Role::kConvolution)}};
}

struct Layer {
  explicit Layer(const Tensors& tensors) : input_gate(declare_input_gate(tensors)), mixer(tensors) {
    if (tensors.spec().ngrams) ngrams = declare_ngrams(tensors);
    mlp_gate = declare_stream_gate(tensors, "mlp_hyper_connection", "hc_ffn", true);
    feed_forward = QwenFeedForward(tensors);
  }

  void run(Pass& pass) const {
    pass.mix([&](Rows x) {
      if (ngrams) pass.add_ngrams(*ngrams, x);
      mixer.add(pass, pass.read_streams(input_gate, x), x);
    });
    feed_forward.add(pass, pass.read_streams(mlp_gate, pass.residual()));
  }

  StreamGate input_gate;
  HybridMixer mixer;
  std::optional<NgramWeights> ngrams;
  StreamGate mlp_gate;
  QwenFeedForward feed_forward;
};

// Flash-Next's config class has no defaults for these.
IndexShape read_index(const JsonFields& text, const ModelConfig& config, Variant variant) {
  const auto read = [&](const char* key, int low, int high, int usual) {
    return static_cast<int>(
        text.integer(key, low, high, variant == Variant::kFlashNext ? std::nullopt : std::optional<int64_t>(usual)));
  };
  if (text.integer("indexer_kv_heads", 1, kMaxHeads, 1) != 1) text.reject("indexer_kv_heads", "1");
  IndexShape index{.heads = read("indexer_n_heads", 1, kMaxIndexHeads, variant == Variant::kDense ? 16 : 4),
                   .head_size = read("indexer_head_dim", std::max(1, config.rope.width()), kMaxHeadSize, 256),
                   .block = read("indexer_compress_ratio", 2, kMaxIndexBlock, 4)};
  if (!std::has_single_bit(static_cast<unsigned>(index.block))) text.reject("indexer_compress_ratio", "a power of two");
  const int budget = read("indexer_budget", index.block, kMaxChosenBlocks * index.block, 2048);
  if (budget % index.block != 0) text.reject("indexer_budget", "a multiple of indexer_compress_ratio");
  index.chosen_blocks = budget / index.block;
  return index;
}

uint64_t splitmix64(uint64_t seed, int index) {
  uint64_t value = seed + 0x9E3779B97F4A7C15 * (index + 1);
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

int64_t prime_from(int64_t number) {
  for (int64_t divisor = 2; number < 2 || divisor * divisor <= number; ++divisor) {
    if (number < 2 || number % divisor == 0) ++number, divisor = 1;
  }
  return number;
}

// `usual` stands in where neither the config nor the checkpoint has the list.
std::vector<int64_t> read_list(const JsonFields& text, const char* key, int64_t low, int64_t high,
                               std::vector<int64_t> usual) {
  const SortedJson& list = text.list(key);
  if (list.is_null()) return usual;
  const auto fits = [&](const SortedJson& item) {
    return item.is_number_integer() && item.get<int64_t>() >= low && item.get<int64_t>() <= high;
  };
  if (list.size() != usual.size() || !std::all_of(list.begin(), list.end(), fits))
    text.reject(key, fmt::format("{} whole numbers from {} to {}", usual.size(), low, high));
  return list.get<std::vector<int64_t>>();
}

NgramHash read_hash(const JsonFields& text, const ModelConfig& config) {
  const int size = text.integer("ngram_size", 2, kMaxNgramSize, 3);
  const int heads = (size - 1) * text.integer("heads_per_ngram", 1, kMaxHeadsPerNgram, 8);
  const int width = text.integer("ple_embed_dim", heads, heads * kMaxTableRowWidth, config.hidden_size);
  if (width % heads != 0) text.reject("ple_embed_dim", fmt::format("a multiple of the table's {} heads", heads));
  const SortedJson& ends = text["eos_token_id"];
  const SortedJson end{{"eos_token_id", ends.is_array() && !ends.empty() ? ends[0] : ends}};
  NgramHash hash{.row_width = width / heads,
                 .end_token = static_cast<int32_t>(JsonFields(end, text.file()).integer("eos_token_id", 0, INT32_MAX)),
                 .image_token = kUsualImageToken};

  // Odd multipliers whose products with any token fit 63 bits, and for the heads one prime after another.
  const uint64_t seed = text.integer("seed", INT64_MIN, INT64_MAX, 1234);
  const uint64_t half_bound = INT64_MAX / config.vocabulary / 2;
  for (int i = 0; i < size; ++i)
    hash.multipliers.push_back(static_cast<int64_t>(splitmix64(seed, i + 1) % half_bound * 2 + 1));
  hash.multipliers = read_list(text, "ple_layer_multipliers", INT64_MIN, INT64_MAX, hash.multipliers);
  std::vector<int64_t> rows{prime_from(text.integer("ngram_vocab_size_base", 1, kMaxTableRows, 20'000'000))}, firsts{0};
  while (std::ssize(rows) < heads) rows.push_back(prime_from(rows.back() + 1));
  const int64_t usual_rows = std::accumulate(rows.begin(), rows.end(), int64_t{0});
  rows = read_list(text, "ple_head_vocab_sizes", 1, kMaxTableRows, rows);
  for (int head = 1; head < heads; ++head) firsts.push_back(firsts.back() + rows[head - 1]);
  firsts = read_list(text, "ple_head_offsets", 0, kMaxTableRows, firsts);
  for (int head = 0; head < heads; ++head) hash.heads.push_back({firsts[head], rows[head]});
  if (hash.rows() > kMaxTableRows)
    fail("{}: the n-gram table has {} rows, but at most {} are supported", text.file(), hash.rows(), kMaxTableRows);
  const int64_t padding = text.integer("make_ngram_vocab_size_divisible_by", 1, kMaxTableRows, 128);
  hash.stored_rows = {round_up(hash.rows(), padding), hash.rows(), round_up(usual_rows, padding)};
  return hash;
}

void read_ngrams(const JsonFields& text, ModelConfig& config) {
  const SortedJson& ids = text.list("ple_layer_ids");
  if (ids.empty()) return;
  const size_t layer = ids[0].is_number_integer() ? ids[0].get<size_t>() - 1 : SIZE_MAX;
  if (ids.size() > 1 || layer >= config.layers.size() || !config.layers[layer].delta_net)
    text.reject("ple_layer_ids", "one layer with a delta net, counted from 1");
  config.ngrams = read_hash(text, config);
  config.layers[layer].ngrams = {config.streams,
                                 static_cast<int>(text.integer("ple_conv_kernel_size", 1, kMaxConvTaps, 4)),
                                 static_cast<int>(config.ngrams.multipliers.size())};
  const std::string prefix = fmt::format("layers.{}.ple.ple_embedding.", layer);
  config.stored_lists = {{"ple_layer_multipliers", prefix + "layer_multipliers"},
                         {"ple_head_vocab_sizes", prefix + "ngram_heads_vocab_sizes"},
                         {"ple_head_offsets", prefix + "ngram_heads_offsets"}};
}

template <Variant kVariant>
void read_config(const JsonFields& text, ModelConfig& config) {
  config.streams = {static_cast<int>(text.integer("hc_count", 2, kMaxStreams, 4)), config.hidden_size,
                    static_cast<int>(text.integer("hc_lowrank", 1, kMaxWidth, 320))};
  AttentionShape attention = read_hybrid_attention(text, config);
  attention.gated = attention.qk_norm = true;
  attention.index = read_index(text, config, kVariant);
  read_hybrid_layers(text, config, attention);
  read_mlps_and_experts(text, config, kVariant != Variant::kDense);
  if (kVariant != Variant::kDense) {
    config.moe.shared_width = text.integer("shared_expert_intermediate_size", 1, kMaxWidth);
    config.moe.renormalize = text.flag("norm_topk_prob", true);
    read_ngrams(text, config);
  }
  config.stores_gains_less_one = true;
  // mlx-vlm keeps the gains as they were. mlx-lm adds the 1, and merges this matrix into another.
  config.mark_of_gains_less_one = "layers.0.attn_hyper_connection.block_inject_weight";
  config.may_have_mtp_head = true;
  config.build = stack_of<Layer>();
}

void translate_ngrams(GgufConfig& config) {
  for (const int64_t layer : config.integers("ple.layers"))
    config.json["ple_layer_ids"].push_back(std::clamp<int64_t>(layer, -1, kMaxLayers) + 1);
  if (!config.json.contains("ple_layer_ids")) return;
  const auto few = [&](const char* key, const char* field) {
    return std::min<int64_t>(config.copy(key, field), kMaxWidth);
  };
  const int64_t heads = (few("ple.ngram_size", "ngram_size") - 1) * few("ple.heads_per_ngram", "heads_per_ngram");
  config.json["ple_embed_dim"] = heads * few("embedding_length_per_layer_input", "ple_embed_dim");
  config.copy("ple.conv_kernel", "ple_conv_kernel_size");
  const int64_t end_token = config.integer("ple.eos_token_id", std::nullopt);
  config.json["eos_token_id"] = end_token;
  config.json["image_token_id"] = config.integer("ple.image_token_id", kUsualImageToken);
  config.json["ple_layer_multipliers"] = config.integers("ple.layer_multipliers");
  config.json["ple_head_vocab_sizes"] = config.integers("ple.head_vocab_sizes");
  config.json["ple_head_offsets"] = config.integers("ple.head_offsets");
}

void translate(GgufConfig& config) {
  translate_hybrid_layers(config, true);
  translate_mlps_and_experts(config, true);
  config.copy("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
  config.json["output_gate_type"] = "sigmoid";  // The format has no key for it, and llama.cpp knows no other.
  config.copy("hyper_connection.count", "hc_count");
  config.copy("hyper_connection.low_rank", "hc_lowrank");
  config.copy("attention.indexer.head_count", "indexer_n_heads");
  config.copy("attention.indexer.key_length", "indexer_head_dim");
  config.copy("attention.indexer.top_k", "indexer_budget");
  std::vector<int64_t> ratios = config.integers("attention.compress_ratios");
  std::erase(ratios, 0);
  if (ratios.empty() || std::ranges::count(ratios, ratios[0]) != std::ssize(ratios))
    config.reject("attention.compress_ratios", "the same in all attention layers");
  config.json["indexer_compress_ratio"] = ratios[0];
  translate_ngrams(config);
}

}  // namespace
}  // namespace qwen4

std::vector<Family> qwen4_families() {
  using enum qwen4::Variant;
  using qwen4::read_config;
  return {{"qwen4_moe", "qwen4", "qwen3.8", read_config<kMoe>},
          {"qwen4", "qwen4", "qwen3.8", read_config<kDense>},
          {"qwen4_exp", "qwen4", "qwen3.8", read_config<kFlashNext>, {"qwen4exp", "qwen35", qwen4::translate, true}}};
}

}  // namespace sluice
