#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/open_model.h"
#include "service/model_options.h"

namespace sluice {

// Values as the command line would give them, by the options' names, such as "--top-k".
using OptionTexts = std::map<std::string, std::string>;

// The user's config.toml. docs/config.md has its keys.
class Config {
 public:
  static std::filesystem::path path();
  // Without the file it is empty. Fails on anything in it that is no setting.
  static Config load();

  const std::optional<std::string>& default_model() const { return default_model_; }
  // Nothing unless `name` is an alias.
  std::optional<std::string> find_alias(const std::string& name) const;

  const OptionTexts& general_options() const { return general_; }
  // The general ones, and over them those of each table that names the same model.
  OptionTexts options_for(const std::string& name, std::optional<ModelLocation> location = std::nullopt) const;

 private:
  std::optional<std::string> default_model_;
  std::map<std::string, std::string> aliases_;  // By their names in lower case.
  OptionTexts general_;
  std::map<std::string, OptionTexts> by_model_;
};

// Those that the file may set.
std::vector<Option> configurable_options(ModelOptions& options);
// Passes over names that `table` lacks.
void set_options(const std::vector<Option>& table, const OptionTexts& texts);

}  // namespace sluice
