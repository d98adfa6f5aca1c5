#include "store/config.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/encoding/ascii.h"
#include "base/encoding/toml.h"
#include "base/os/system.h"
#include "store/model_files.h"
#include "store/model_name.h"
#include "store/others/readers.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

[[noreturn]] void refuse_setting(const std::string& place, std::string_view problem) {
  fail("{} in {} {}", place, Config::path().string(), problem);
}

const Json& table_at(const std::string& place, const Json& value) {
  if (!value.is_object()) refuse_setting(place, "must be a table");
  return value;
}

// A path in the file means the same from every working directory.
std::string anchored(const std::string& text) {
  return text.starts_with("~/") ? in_home(text.substr(2)) : Config::path().parent_path() / text;
}

std::string model_at(const std::string& place, const Json& value) {
  if (!value.is_string() || value == "") refuse_setting(place, "must be a model's name in quotes");
  const std::string text = value.get<std::string>();
  const bool is_path = text.starts_with("~/") || text.starts_with("./") || text.starts_with("../");
  return is_path ? fs::path(anchored(text)).lexically_normal().string() : text;
}

OptionTexts options_at(const std::string& place, const Json& table) {
  ModelOptions scratch;
  const std::vector<Option> known = configurable_options(scratch);
  OptionTexts texts;
  for (const auto& [key, value] : table_at(place, table).items()) {
    const std::string own_place = fmt::format("'{}' under {}", key, place);
    const auto option = std::ranges::find(known, Option{"--" + lowercase(key)}.key(), &Option::key);
    if (value.is_object())
      refuse_setting(own_place, R"(is a table; a name with a dot needs quotes, as in [models."qwen3.6-35b"])");
    if (option == known.end()) {
      std::vector<std::string> keys(known.size());
      std::ranges::transform(known, keys.begin(), &Option::key);
      refuse_setting(own_place, fmt::format("is not an option; there are {}", fmt::join(keys, ", ")));
    }
    std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    if (option->value == "FILE") text = anchored(text);
    if (option->name == "--draft") text = model_at(own_place, value);
    const std::string problem = describe_failure([&] { option->set(text); });
    if (!problem.empty()) refuse_setting(own_place, problem);
    if (!texts.emplace(option->name, text).second) refuse_setting(own_place, "is set twice");
  }
  return texts;
}

}  // namespace

fs::path Config::path() {
  const fs::path folder = environment("XDG_CONFIG_HOME");
  return (folder.is_absolute() ? folder : in_home(".config")) / "sluice/config.toml";
}

Config Config::load() {
  Config config;
  if (std::error_code missing; !path().is_absolute() || !fs::exists(path(), missing)) return config;
  const Json file = read_toml_file(path());
  for (const auto& [key, value] : file.items()) {
    if (key == "model") {
      config.default_model_ = model_at("'model'", value);
    } else if (key == "options") {
      config.general_ = options_at("[options]", value);
    } else if (key == "aliases") {
      for (const auto& [alias, model] : table_at("'aliases'", value).items()) {
        const std::string place = fmt::format("the alias '{}'", alias);
        if (model.is_object()) refuse_setting(place, "is a table; a name with a dot needs quotes");
        if (!config.aliases_.emplace(lowercase(alias), model_at(place, model)).second)
          refuse_setting(place, "is set twice");
      }
    } else if (key == "models") {
      for (const auto& [name, table] : table_at("'models'", value).items()) {
        const std::string place = fmt::format("[models.\"{}\"]", name);
        config.by_model_[model_at(place, name)] = options_at(place, table);
      }
    } else {
      refuse_setting(fmt::format("'{}'", key),
                     "is no setting; there are model, [aliases], [options] and [models.NAME]");
    }
  }
  return config;
}

std::optional<std::string> Config::find_alias(const std::string& name) const {
  const auto alias = aliases_.find(lowercase(name));
  return alias == aliases_.end() ? std::nullopt : std::optional(alias->second);
}

OptionTexts Config::options_for(const std::string& name, std::optional<ModelLocation> location) const {
  OptionTexts texts = general_;
  if (!location && !by_model_.empty()) location = locate_model(name);
  for (const auto& [key, own] : by_model_) {
    const std::string model = find_alias(key).value_or(key);
    const std::optional<ModelLocation> meant = location ? locate_model(model) : std::nullopt;
    const std::optional<HubName> hub_name = HubName::parse(model), asked = HubName::parse(name);
    const bool is_meant = meant ? canonical_path(*meant) == canonical_path(*location)
                                : model == name || (hub_name && asked && hub_name->text() == asked->text());
    if (!is_meant) continue;
    for (const auto& [option, text] : own) texts[option] = text;
  }
  return texts;
}

std::vector<Option> configurable_options(ModelOptions& options) {
  std::vector<Option> all = all_model_options(options);
  all.push_back(unload_after_option(options));
  return all;
}

void set_options(const std::vector<Option>& table, const OptionTexts& texts) {
  for (const Option& option : table) {
    const auto text = texts.find(option.name);
    if (text == texts.end()) continue;
    const std::string problem = describe_failure([&] { option.set(text->second); });
    if (!problem.empty()) fail("{} {}", option.name, problem);
  }
}

}  // namespace sluice
