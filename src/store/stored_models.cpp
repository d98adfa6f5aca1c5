#include "store/stored_models.h"

#include <algorithm>
#include <map>

#include "base/encoding/ascii.h"
#include "base/io/file.h"
#include "engine/reuse/cache_folder.h"
#include "formats/packed/manifest.h"
#include "hub/file_choice.h"
#include "hub/settings.h"
#include "store/others/other_stores.h"
#include "store/others/usual_tag.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

std::string replaced(std::string text, char from, char to) {
  std::ranges::replace(text, from, to);
  return text;
}

// The reverse of store_path().
HubName name_of(const std::string& owner, const std::string& folder) {
  const std::string text = replaced(folder, '%', '/');
  const size_t plus = text.find('+');
  const std::string before_file = text.substr(0, plus);
  const size_t at = before_file.find('@');
  HubName name{owner, before_file.substr(0, at)};
  if (at != std::string::npos) name.revision = before_file.substr(at + 1);
  if (plus != std::string::npos) name.file = text.substr(plus + 1);
  return name;
}

// The hub ignores letter case in these, so another spelling must not cost another download.
bool is_same_repository(const HubName& a, const HubName& b) {
  return lowercase(a.repository()) == lowercase(b.repository());
}

std::vector<StoredModel> variants_of(const HubName& name) {
  std::vector<StoredModel> variants = list_stored_models();
  std::erase_if(variants, [&](const StoredModel& model) { return !is_same_repository(model.name, name); });
  return variants;
}

bool was_pulled_at(const StoredModel& model, const std::string& commit) {
  constexpr size_t kShortestCommit = 7;  // As Git abbreviates it.
  if (commit.size() < kShortestCommit || !is_hex(commit, commit.size())) return false;
  try {
    return read_surviving_manifest(Folder(model.path)).provenance.commit.starts_with(commit);
  } catch (const Error&) {
    return false;
  }
}

std::optional<StoredModel> choose_variant(const HubName& name, FunctionRef<bool(const StoredModel&)> is_candidate) {
  std::map<std::string, StoredModel> by_file;
  std::vector<std::string> files;
  for (const StoredModel& model : variants_of(name)) {
    if (!is_candidate(model)) continue;
    if (model.name.file == name.file) return model;
    if (!model.name.file.empty() && by_file.emplace(model.name.file, model).second) files.push_back(model.name.file);
  }
  const std::optional<std::string> file = choose_file(files, name, Among::kSomeFiles);
  return file ? std::optional(by_file.at(*file)) : std::nullopt;
}

}  // namespace

// Some file systems refuse colons.
fs::path store_folder() { return sluice_home() / "models"; }

fs::path store_path(const HubName& name) {
  for (const StoredModel& model : list_stored_models()) {
    const HubName& stored = model.name;
    if (is_same_repository(stored, name) && stored.revision == name.revision && stored.file == name.file)
      return model.path;
  }
  const std::string folder = name.text().substr(name.owner.size() + 1);
  return store_folder() / name.owner / replaced(replaced(folder, '/', '%'), ':', '+');
}

std::vector<StoredModel> list_stored_models() {
  std::map<std::string, StoredModel> by_name;
  std::error_code missing;
  for (const fs::directory_entry& owner : fs::directory_iterator(store_folder(), missing)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(owner, missing)) {
      std::string folder = entry.path().filename();
      const bool complete = !folder.starts_with('.');
      if (!entry.is_directory() || (!complete && !folder.ends_with(PendingFolder::kSuffix))) continue;
      if (!complete) folder = folder.substr(1, folder.size() - 1 - PendingFolder::kSuffix.size());
      const HubName name = name_of(owner.path().filename(), folder);
      if (complete || !by_name.contains(name.text())) by_name[name.text()] = {name, owner.path() / folder, complete};
    }
  }
  std::vector<StoredModel> models;
  models.reserve(by_name.size());
  for (const auto& [text, model] : by_name) models.push_back(model);
  return models;
}

std::optional<StoredModel> find_stored_model(const HubName& name) {
  const auto has_revision = [&](const StoredModel& model) {
    return model.complete && model.name.revision == name.revision;
  };
  if (std::optional<StoredModel> model = choose_variant(name, has_revision)) return model;
  return choose_variant(name, [&](const StoredModel& model) { return was_pulled_at(model, lowercase(name.revision)); });
}

StoredModel find_model_to_remove(const std::string& text) {
  const std::optional<HubName> name = HubName::parse(text);
  const auto is_exact = [&](const StoredModel& model) {
    return model.name.revision == name->revision && model.name.file.empty() == name->file.empty();
  };
  if (const std::optional<StoredModel> model = name ? choose_variant(*name, is_exact) : std::nullopt) return *model;
  std::string hint = "`sluice list` names those";
  for (const OtherModel& model : list_other_models()) {
    if (model.name == text || model.name == with_usual_tag(text))
      hint = fmt::format("it belongs to {}, whose files Sluice only reads", model.owner);
  }
  fail("{} is not a stored model{}; {}", text, name ? mention_stored_variants(*name) : "", hint);
}

std::string mention_stored_variants(const HubName& name) {
  std::string names;
  for (const StoredModel& model : variants_of(name)) {
    names += (names.empty() ? "" : ", ") + model.name.text() + (model.complete ? "" : " in part");
  }
  return names.empty() ? "" : " (stored: " + names + ")";
}

// Creates nothing, since a full disk is the usual reason to remove a model.
uint64_t remove_stored_model(const StoredModel& model) {
  const StateKey key = model_key(model.path);
  uint64_t bytes = allocated_bytes(model.path);
  {
    std::optional<PendingFolder> unfinished;  // Refuses while a pull is running, and deletes what one has left.
    if (fs::exists(PendingFolder::hidden_path(model.path))) {
      bytes += allocated_bytes(unfinished.emplace(model.path, PendingFolder::Existing::kReplace).path());
    }
    fs::remove_all(model.path);
  }
  std::error_code owner_has_others;
  fs::remove(model.path.parent_path(), owner_has_others);
  return bytes + remove_model_from_cache(prefix_cache_folder(), key);
}

}  // namespace sluice
