#include "formats/packed/texts.h"

#include <algorithm>
#include <array>

#include "base/encoding/json.h"
#include "base/error.h"
#include "formats/layout/model_texts.h"

namespace sluice {
namespace {

constexpr std::array kEssentialFiles{"config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja",
                                     "chat_template.json"};
constexpr std::array kOtherFiles{"generation_config.json",   "special_tokens_map.json", "added_tokens.json",
                                 "preprocessor_config.json", "processor_config.json",   "LICENSE"};

// Builds no document unless it is to name the fault, since a tokenizer's would take hundreds of MiB.
void check_json_object(const std::string& text, const std::string& name) {
  if (!SortedJson::accept(text)) parse_json<SortedJson>(text, name);
  if (text[text.find_first_not_of(" \t\r\n")] != '{') fail("{} does not hold a JSON object", name);
}

}  // namespace

std::map<std::string, std::string> read_companion_texts(const FileSet& model) {
  const ModelTexts files(model);
  std::map<std::string, std::string> texts;
  const auto add = [&](const std::string& name) {
    if (!files.contains(name)) return;
    texts[name] = files.read_text(name);
    if (name.ends_with(".json")) check_json_object(texts[name], files.describe(name));
  };
  std::ranges::for_each(kEssentialFiles, add);
  std::ranges::for_each(kOtherFiles, add);
  if (!files.contains(kTokenizerFile)) add(kTiktokenFile);
  return texts;
}

bool lacks_essential_texts(const FileSet& model) {
  const ModelTexts files(model);
  return !files.contains("config.json") || !files.has_tokenizer() || !files.has_chat_template();
}

bool has_more_texts(const FileSet& original, const FileSet& copy) {
  const ModelTexts offered(original);
  const ModelTexts held(copy);
  const auto is_missing = [&](const char* name) { return offered.contains(name) && !held.contains(name); };
  return (offered.has_tokenizer() && !held.has_tokenizer()) || is_missing(kModulesFile) ||
         std::ranges::any_of(kEssentialFiles, is_missing);
}

}  // namespace sluice
