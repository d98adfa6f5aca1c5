#include "formats/gguf/model_files.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/encoding/json.h"
#include "base/error.h"
#include "families/config_fields.h"
#include "families/drafters.h"
#include "families/family.h"
#include "families/retrieval_fields.h"
#include "formats/gguf/ollama_layout.h"
#include "formats/gguf/tokenizer_files.h"
#include "formats/layout/package_files.h"
#include "formats/qwen_chat_template.h"

namespace sluice::gguf {
namespace {

constexpr const char* kTemplateKey = "tokenizer.chat_template";
constexpr size_t kMaxEndTokens = 64;

const Family& find_family(const Metadata& metadata) {
  if (metadata.text("general.type", "") == "imatrix")
    fail("{} is an importance matrix for llama.cpp's quantiser, not a model", metadata.file_name());
  const std::string name = metadata.text("general.architecture");
  if (name == "clip") fail("{} is a vision tower; name the model that it goes with", metadata.file_name());
  if (name == dflash_family().gguf.architecture) return dflash_family();
  std::string supported;
  for (const Family& family : all_families()) {
    if (family.gguf.architecture.empty()) continue;
    if (name == family.gguf.architecture) return family;
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", family.gguf.architecture);
  }
  fail("{}: the architecture '{:.80}' is not supported; Sluice runs {}", metadata.file_name(), name, supported);
}

std::string dump(const SortedJson& json) {
  return json.dump(1, ' ', false, SortedJson::error_handler_t::replace) + "\n";
}

// Writes the fields that all families share, and has the family add its own.
class ConfigWriter final : public GgufConfig {
 public:
  ConfigWriter(const Container& container, const TowerFile* tower)
      : container_(container), metadata_(container.metadata), family_(find_family(metadata_)) {
    json["model_type"] = family_.model_type;
    json["vocab_size"] = count_tokens();
    json["tie_word_embeddings"] = !container.tensors.contains("output.weight");
    copy("embedding_length", "hidden_size");
    if (has("context_length")) copy("context_length", "max_position_embeddings");
    json["rms_norm_eps"] = number("attention.layer_norm_rms_epsilon");
    write_attention();
    write_layer_count();
    family_.gguf.translate(*this);
    write_retrieval();
    if (tower) write_tower(*tower);
  }

  bool has(const char* name) const override { return metadata_.has(key(name)); }
  int64_t integer(const char* name, std::optional<int64_t> fallback) const override {
    return metadata_.integer(key(name), fallback);
  }
  std::vector<int64_t> integers(const char* name) const override {
    if (metadata_.list(key(name)).count > kMaxLayers) reject(name, fmt::format("at most {} numbers", kMaxLayers));
    std::vector<int64_t> values;
    metadata_.each_integer(key(name), [&](int64_t value) { values.push_back(value); });
    return values;
  }
  int64_t token_id(const char* role) const override {
    return metadata_.integer(fmt::format("tokenizer.ggml.{}_token_id", role));
  }
  double number(const char* name) const override { return metadata_.number(key(name)); }
  [[noreturn]] void reject(const char* name, const std::string& expected) const override {
    metadata_.reject(key(name), expected);
  }
  bool holds(int layer, const char* name) const override {
    return container_.tensors.contains(fmt::format("blk.{}.{}.weight", layer, name));
  }

 private:
  std::string key(const char* name) const { return fmt::format("{}.{}", family_.gguf.architecture, name); }

  // A drafter borrows its model's embeddings, so its file may lack them.
  int64_t count_tokens() const {
    const bool is_drafter = &family_ == &dflash_family() || find_lone_head(container_);
    if (!is_drafter || container_.tensors.contains("token_embd.weight"))
      return container_.tensor("token_embd.weight").shape.front();
    return has_tokenizer(metadata_) ? static_cast<int64_t>(metadata_.list("tokenizer.ggml.tokens").count)
                                    : positive("vocab_size");
  }

  // Ollama lists them by layer, with 0 for a delta net.
  int64_t count_key_heads() const {
    constexpr const char* kName = "attention.head_count_kv";
    if (!metadata_.is_list(key(kName))) return positive(kName);
    std::vector<int64_t> counts = integers(kName);
    std::erase(counts, 0);
    if (counts.empty() || std::ranges::count(counts, counts[0]) != std::ssize(counts))
      reject(kName, "the same in all attention layers");
    return counts[0];
  }

  void write_attention() {
    const int64_t heads = copy("attention.head_count", "num_attention_heads");
    if (has("attention.head_count_kv")) json["num_key_value_heads"] = count_key_heads();
    json["head_dim"] =
        has("attention.key_length") ? positive("attention.key_length") : positive("embedding_length") / heads;
    require_head_size("attention.value_length");
    if (has("rope.freq_base")) json["rope_theta"] = number("rope.freq_base");
    if (const std::string kind = metadata_.text(key("rope.scaling.type"), "none"); kind != "none") {
      json["rope_scaling"]["rope_type"] = kind;
      if (has("rope.scaling.factor")) json["rope_scaling"]["factor"] = number("rope.scaling.factor");
      if (has("rope.scaling.original_context_length"))
        json["rope_scaling"]["original_max_position_embeddings"] = positive("rope.scaling.original_context_length");
    }
  }

  void write_layer_count() {
    const int64_t blocks = positive("block_count");
    if (blocks > (find_lone_head(container_) ? kMaxLayers : std::ssize(container_.tensors)))
      reject("block_count", "what the tensors fill");
    const int64_t drafting = integer("nextn_predict_layers", 0);
    if (drafting < 0 || drafting >= blocks) reject("nextn_predict_layers", "less than block_count");
    json["num_hidden_layers"] = blocks - drafting;
  }

  void write_retrieval() {
    constexpr int64_t kLastTokenPooling = 3, kRankPooling = 4;
    const int64_t pooling = integer("pooling_type", 0);
    if (pooling != 0 && pooling != kLastTokenPooling && pooling != kRankPooling)
      reject("pooling_type", "3 for the last token, or 4 for a reranker");
    const std::string name = pooling == kLastTokenPooling ? "Qwen3-Embedding"
                             : pooling == kRankPooling    ? "Qwen3-Reranker"
                                                          : metadata_.text("general.name", "");
    SortedJson retrieval = retrieval_implied_by_name(family_.model_type, name);
    if (retrieval.is_null() && pooling != 0) reject("pooling_type", "absent: of GGUF files, only Qwen3's can pool");
    if (retrieval.is_null()) return;
    if (container_.tensors.contains(kVerdictRowsName + std::string(".weight"))) retrieval["has_verdict_rows"] = true;
    json[kRetrievalField] = retrieval;
  }

  void write_tower(const TowerFile& tower) {
    json["vision_config"] = tower.vision_config();
    // Ollama's earliest files have only the second key.
    std::vector<int64_t> sections =
        integers(has("rope.dimension_sections") ? "rope.dimension_sections" : "mrope_sections");
    // llama.cpp has a fourth axis, which these models leave empty.
    if (sections.size() > 3) sections.resize(3);
    if (!sections.empty()) json["rope_parameters"]["mrope_section"] = sections;
  }

  const Container& container_;
  const Metadata& metadata_;
  const Family& family_;
};

std::string make_generation_config(const Container& container) {
  const Metadata& metadata = container.metadata;
  SortedJson json = SortedJson::object();
  for (const char* key :
       {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"}) {
    if (metadata.has(key)) json["eos_token_id"].push_back(metadata.integer(key));
  }
  metadata.each_integer("tokenizer.ggml.eos_token_ids", [&](int64_t id) {
    SortedJson& ids = json["eos_token_id"];
    if (ids.size() < kMaxEndTokens && std::find(ids.begin(), ids.end(), id) == ids.end()) ids.push_back(id);
  });
  const std::string sampling = "general.sampling.";
  if (metadata.has(sampling + "top_k")) json["top_k"] = metadata.integer(sampling + "top_k");
  for (const auto& [name, field] : {std::pair{"temp", "temperature"},
                                    {"top_p", "top_p"},
                                    {"min_p", "min_p"},
                                    {"penalty_repeat", "repetition_penalty"}}) {
    if (metadata.has(sampling + name)) json[field] = metadata.number(sampling + name);
  }
  return dump(json);
}

}  // namespace

std::shared_ptr<TowerFile> open_tower_file(const FileSet& files, const std::string& side_file, const Container& model) {
  if (!find_family(model.metadata).gguf.may_have_tower) return nullptr;
  std::optional<Container> tower = find_inner_tower(model);
  if (!tower && side_file.empty()) return nullptr;
  const std::string architecture = model.metadata.text("general.architecture");
  return std::make_shared<TowerFile>(tower ? *std::move(tower) : Container::read(files, side_file),
                                     model.metadata.integer(architecture + ".embedding_length"));
}

std::optional<int64_t> find_lone_head(const Container& container) {
  if (container.holds_any("blk.0.")) return std::nullopt;
  for (int block = 1; block <= kMaxLayers; ++block) {
    if (container.tensors.contains(fmt::format("blk.{}.nextn.eh_proj.weight", block))) return block;
  }
  return std::nullopt;
}

std::shared_ptr<const FileSet> make_model_files(const std::shared_ptr<const Container>& container,
                                                const std::shared_ptr<const TowerFile>& tower) {
  const auto files = std::make_shared<PackageFiles>(container->metadata.file_name());
  const auto add = [&](const char* name, std::string (*make)(const Container&)) {
    files->add(name, "its metadata", [container, make] { return make(*container); });
  };
  files->add("config.json", "its metadata",
             [container, tower] { return dump(ConfigWriter(*container, tower.get()).json); });
  // A drafter's file repeats its model's tokenizer.
  if (container->metadata.text("general.architecture", "") == dflash_family().gguf.architecture) return files;
  if (tower)
    files->add("preprocessor_config.json", "its mmproj file", [tower] { return dump(tower->preprocessor_config()); });
  add("generation_config.json", make_generation_config);
  if (has_tokenizer(container->metadata)) {
    add("tokenizer.json", [](const Container& from) {
      return make_tokenizer(from.metadata, find_family(from.metadata).gguf.pre_tokenizer);
    });
    add("tokenizer_config.json", [](const Container& from) { return make_tokenizer_config(from.metadata); });
  }
  if (container->metadata.has(kTemplateKey)) {
    add("chat_template.jinja", [](const Container& from) { return from.metadata.text(kTemplateKey); });
  } else if (container->metadata.has(container->metadata.text("general.architecture", "") + ".ssm.v_head_reordered")) {
    // Ollama has the prompts of Qwen3.5 and 3.6 in its own code, so its files need no template.
    add("chat_template.jinja", [](const Container&) { return std::string(kQwenChatTemplate); });
  }
  return files;
}

}  // namespace sluice::gguf
