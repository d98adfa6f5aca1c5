#include "families/model_config.h"

#include "families/bert.h"
#include "families/config_fields.h"
#include "families/drafters.h"
#include "families/family.h"
#include "families/retrieval_fields.h"
#include "formats/layout/package_files.h"
#include "model/network.h"
#include "model/tensors.h"

namespace sluice {
namespace {

const Family& find_family(const JsonFields& top) {
  const std::string type = top.text("model_type");
  std::string supported;
  for (const Family& family : all_families()) {
    if (type == family.model_type || type == std::string(family.model_type) + "_text") return family;
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", family.model_type);
  }
  fail("{}: the architecture '{}' is not supported; Sluice runs {}, bert", top.file(), type, supported);
}

}  // namespace

ModelConfig read_decoder_config(const JsonFields& top) {
  const Family& family = find_family(top);
  const JsonFields text = top.has("text_config") ? top.object("text_config") : top;
  ModelConfig config = read_shared_fields(text);
  config.model_type = family.model_type;
  config.dialect = family.dialect;
  config.sampling_advice = family.sampling_advice;
  config.tied_embeddings = top.flag("tie_word_embeddings", text.flag("tie_word_embeddings", false));
  family.read_config(text, config);
  if (!config.ngrams.heads.empty())
    config.ngrams.image_token = top.integer("image_token_id", 0, INT32_MAX, config.ngrams.image_token);
  return config;
}

ModelConfig read_model_config(const FileSet& files) {
  const auto document = read_json_file<SortedJson>(files, "config.json");
  const JsonFields top(document, files.describe("config.json"));
  for (const auto read_drafter : {read_dflash_config, read_mtp_config}) {
    if (std::optional<ModelConfig> drafter = read_drafter(top)) return *std::move(drafter);
  }
  if (std::optional<ModelConfig> encoder = read_bert_config(top)) return *std::move(encoder);
  ModelConfig config = read_decoder_config(top);
  if (top.has(kRetrievalField)) read_decoder_retrieval(top, config);
  list_tensors(config, [&](const Tensors& tensors) { config.build(tensors); });
  return config;
}

std::shared_ptr<const FileSet> make_drafter_files(const std::string& origin, const SortedJson& config) {
  auto files = std::make_shared<PackageFiles>(origin);
  files->add("config.json", "its drafter's settings",
             [text = config.dump(1, ' ', false, SortedJson::error_handler_t::replace)] { return text; });
  return files;
}

}  // namespace sluice
