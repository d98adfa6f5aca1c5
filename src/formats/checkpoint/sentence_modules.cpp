#include "formats/checkpoint/sentence_modules.h"

#include <array>

#include "families/retrieval_fields.h"
#include "formats/layout/json_fields.h"
#include "formats/layout/model_texts.h"

namespace sluice {
namespace sentence_modules {
namespace {

SortedJson read_if_present(const FileSet& files, const std::string& name) {
  return files.contains(name) ? read_json_file<SortedJson>(files, name) : SortedJson();
}

// Older files have a flag for each mode. Several modes would be joined end to end.
std::string read_pooling_mode(const JsonFields& pooling) {
  constexpr std::array kFlags{std::pair{"cls_token", "cls"},
                              std::pair{"mean_tokens", "mean"},
                              std::pair{"max_tokens", "max"},
                              std::pair{"lasttoken", "lasttoken"},
                              std::pair{"mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
                              std::pair{"weightedmean_tokens", "weightedmean"}};
  SortedJson modes = pooling["pooling_mode"];
  if (modes.is_string()) return modes;
  for (const auto& [flag, mode] : kFlags) {
    if (!pooling.has("pooling_mode") && pooling.flag(std::string("pooling_mode_") + flag, false)) modes.push_back(mode);
  }
  if (modes.is_null()) return "mean";
  if (!modes.is_array() || modes.size() != 1 || !modes[0].is_string())
    fail("{}: the pooling {:.80} is not supported; there must be one mode", pooling.file(), modes.dump());
  return modes[0];
}

void read_module(const FileSet& files, const JsonFields& module, SortedJson& result) {
  const std::string type = module.text("type"), folder = module.text("path", "");
  const std::string kind = type.substr(type.rfind('.') + 1);
  if ((kind == "Transformer" && folder.empty()) || kind == "Normalize") return;
  if (kind != "Pooling" && kind != "LogitScore")
    fail("{}: the module {:.80} in '{:.80}' is not supported", module.file(), type, folder);
  const std::string name = folder + "/config.json";
  if (!stays_inside(name)) module.reject("path", "a folder inside the model's");
  const auto document = read_json_file<SortedJson>(files, name);
  const JsonFields settings(document, files.describe(name));
  if (kind == "Pooling") {
    if (!settings.flag("include_prompt", true)) settings.reject("include_prompt", "true, the only supported value");
    result["pooling"] = read_pooling_mode(settings);
  } else {
    result["reranks"] = true;
    result["yes_token"] = settings.integer("true_token_id", 0, INT32_MAX);
    result["no_token"] = settings.integer("false_token_id", 0, INT32_MAX);
  }
}

// The Hugging Face cache has the name two folders up.
std::string folder_name(const FileSet& files) {
  std::filesystem::path path = std::filesystem::absolute(files.describe()).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (path.parent_path().filename() == "snapshots") path = path.parent_path().parent_path();
  return path.filename();
}

}  // namespace
}  // namespace sentence_modules

SortedJson read_sentence_modules(const FileSet& files) {
  using namespace sentence_modules;
  const auto config = read_json_file<SortedJson>(files, "config.json");
  const JsonFields top(config, files.describe("config.json"));
  const std::string type = top.text("model_type", "");
  if (top.has(kRetrievalField)) return nullptr;
  if (!files.contains(kModulesFile) && type != "bert") return retrieval_implied_by_name(type, folder_name(files));

  SortedJson result = SortedJson::object();
  for (const SortedJson& module : read_if_present(files, kModulesFile))
    read_module(files, {module, files.describe(kModulesFile)}, result);
  const auto copy = [&](const char* file, std::initializer_list<std::pair<const char*, const char*>> keys) {
    const SortedJson document = read_if_present(files, file);
    const JsonFields fields(document, files.describe(file));
    for (const auto& [from, to] : keys) {
      // A length of 1e30 is transformers' way to state none.
      if (fields.has(from) && !fields[from].is_number_float()) result[to] = fields[from];
    }
  };
  copy("tokenizer_config.json", {{"model_max_length", "max_tokens"}});
  copy("sentence_bert_config.json", {{"max_seq_length", "max_tokens"}, {"do_lower_case", "lowercase"}});
  copy("config_sentence_transformers.json", {{"prompts", "prompts"}, {"default_prompt_name", "default_prompt"}});
  if (type != "bert" && result.contains("lowercase") && result["lowercase"] == true)
    fail("{}: 'do_lower_case' is supported only for BERT", files.describe("sentence_bert_config.json"));
  return result;
}

}  // namespace sluice
