#include "store/model_name.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/encoding/ascii.h"
#include "base/os/system.h"
#include "engine/reuse/cache_folder.h"
#include "formats/checkpoint/safetensors.h"
#include "formats/gguf/file_names.h"
#include "formats/packed/texts.h"
#include "hub/client_cache.h"
#include "hub/file_choice.h"
#include "hub/settings.h"
#include "store/listed_hashes.h"
#include "store/model_files.h"
#include "store/others/other_stores.h"
#include "store/stored_models.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

// Texts are left out, since people edit them, and so are the files that packing does not read or can do without.
void check_weight_hashes(const FoundModel& found, const PackProgress& progress) {
  std::vector<HubFile> files = found.hashed_files();
  std::erase_if(files, [&](const HubFile& file) {
    const std::string& name = file.name;
    const bool is_weights = !found.entry.empty() || name.ends_with(".safetensors") || gguf::has_extension(name) ||
                            (name.ends_with(".bin") && !name.starts_with("pytorch_model"));
    return !is_weights || (name.starts_with("draft/") && !found.files->contains(name));
  });
  const std::vector<HashMismatch> mismatches = find_mismatches(found.folder(), files, progress);
  if (mismatches.empty()) return;
  fail("{} {}; {}", found.files->describe(mismatches[0].file), mismatches[0].problem, found.way_out_of_damage());
}

std::string fingerprint(const FoundModel& found) {
  const Folder& folder = found.folder();
  std::string text;
  for (const std::string& name : files_of(found)) {
    std::error_code ignored;
    text += fmt::format("{} {} {}\n", name, fs::file_size(folder.path() / name, ignored),
                        fs::last_write_time(folder.path() / name, ignored).time_since_epoch().count());
  }
  return text;
}

// Only the last part of a path is recorded, so that a source packs to the same bytes wherever it lies.
FoundModel found_on_disk(const fs::path& path) {
  return {ModelLocation::on_disk(path), {(fs::is_directory(path) ? fs::canonical(path) : path).filename()}};
}

// Empty if `name` chooses a GGUF file that is not among `names`.
std::optional<FoundModel> found_in_repository(std::shared_ptr<const FileSet> files,
                                              const std::vector<std::string>& names, HubName name,
                                              const std::string& commit, Among among) {
  if (!name.file.empty() || !has_checkpoint(*files, names)) {
    const std::optional<std::string> file = choose_file(list_gguf_choices(names), name, among);
    if (!file && !name.file.empty()) return std::nullopt;
    name.file = file.value_or("");
  }
  return FoundModel{{std::move(files), name.file}, {name.text(), name.repository(), commit, name.file}, name};
}

std::optional<FoundModel> find_in_client_cache(const HubName& name) {
  const std::optional<fs::path> snapshot = find_snapshot(name);
  if (!snapshot) return std::nullopt;
  return found_in_repository(std::make_shared<Folder>(*snapshot), files_under(*snapshot), name, snapshot->filename(),
                             Among::kSomeFiles);
}

[[noreturn]] void fail_not_here(const HubName& name, const char* way_out) {
  fail("{} is not a folder, a stored model{} or in the Hugging Face cache at {}; {}", name.text(),
       mention_stored_variants(name), hub_cache_folder().string(), way_out);
}

std::optional<FoundModel> find_in_store(const HubName& name) {
  const std::optional<StoredModel> stored = find_stored_model(name);
  if (!stored) return std::nullopt;
  if (!fs::exists(stored->path / kManifestFile) && !fs::exists(stored->path / kSpareManifestFile)) {
    fail("{} is missing; `sluice pull --force {}` replaces the model", (stored->path / kManifestFile).string(),
         stored->name.text());
  }
  return FoundModel{ModelLocation::on_disk(stored->path), {stored->name.text()}, stored->name};
}

std::optional<FoundModel> find_in_other_stores(const std::string& name) {
  const std::optional<OtherModel> other = find_other_model(name);
  if (!other) return std::nullopt;
  if (!other->problem.empty()) fail("{}'s {} cannot be used: {}", other->owner, other->name, other->problem);
  return FoundModel{other->location, {other->name}};
}

// `name` becomes the hub name that remains to be looked for.
std::optional<FoundModel> find_path(const std::string& text, HubName& name) {
  if (text == "demo") return found_on_disk(bundled_folder("demo"));
  if (std::error_code ignored; fs::exists(text, ignored)) return found_on_disk(text);
  const std::optional<HubName> parsed = HubName::parse(text);
  // Such as Ollama's "qwen3.6:35b". A short name with a tag is no repository either.
  if (!parsed || (text.find('/') == std::string::npos && !parsed->file.empty())) {
    if (std::optional<FoundModel> found = find_in_other_stores(text)) return found;
  }
  // "models/x.gguf" with a slip in it is not a repository to ask the hub about.
  if (!parsed || (parsed->file.empty() && gguf::has_extension(text) && fs::is_directory(parsed->owner))) {
    fail(
        "there is no model at {}; name a folder, a .gguf file, a Hugging Face repository, `demo` or one that `sluice "
        "list` shows",
        text);
  }
  name = *parsed;
  return std::nullopt;
}

FoundModel find_cached_or_original(const HubName& name, const DownloadOptions& options) {
  // Other programs leave snapshots with just a config or a tokenizer, with some of the shards, or with weights alone.
  const std::optional<FoundModel> cached = find_in_client_cache(name);
  if (!cached || !holds_weights(*cached) || lacks_shards(*cached->files, cached->entry)) {
    if (std::optional<FoundModel> found = find_in_other_stores(name.text())) return *found;
    return find_original(name, options);
  }
  const FileSet& files = *cached->files;
  if (hub_is_offline() || !cached->entry.empty() || !holds_safetensors(files) || !lacks_essential_texts(files)) {
    return *cached;
  }
  try {
    FoundModel original = find_original(name, options);
    if (has_more_texts(*original.files, files)) return original;
  } catch (const Error&) {
    // Without the hub, the snapshot still serves whatever needs no more than it has.
    if (!files.contains("config.json")) throw;
  }
  return *cached;
}

}  // namespace

std::vector<HubFile> FoundModel::hashed_files() const { return list_hashes(folder(), files_of(*this)); }

std::string FoundModel::way_out_of_damage() const {
  if (!hub_name || provenance.commit.empty()) return "download it again";
  return fmt::format("`sluice pull {}` takes that file from the hub instead{}", hub_name->text(),
                     hub_is_offline() ? ", once HF_HUB_OFFLINE is unset" : "");
}

PackOptions FoundModel::pack_options(const PackProgress& checking) const {
  const auto make_way = [](const std::filesystem::path& folder, uint64_t bytes) {
    make_way_in_cache(prefix_cache_folder(), folder, bytes);
  };
  if (!remote) {
    return {.provenance = provenance,
            .fingerprint = fingerprint(*this),
            .make_way = make_way,
            .final_check = [found = *this, checking] {
              check_weight_hashes(found, checking);
              return std::vector<std::string>();
            }};
  }
  return {.provenance = provenance,
          .make_way = make_way,
          .lend_space = [repository = remote](const ScratchSpace& space) { repository->borrow_space(space); },
          .lend_unwritten_space = [repository = remote](uint64_t bytes) { repository->borrow_extra_space(bytes); },
          .may_resume = [](const std::filesystem::path& log) { return PieceLog::read(log).has_value(); },
          .final_check =
              [repository = remote, checking] {
                repository->check_hashes(checking);
                return repository->totals().unchecked;
              }};
}

FoundModel find_model(const std::string& name, const DownloadOptions& options) {
  HubName hub_name;
  if (std::optional<FoundModel> found = find_path(name, hub_name)) return *found;
  if (std::optional<FoundModel> found = find_in_store(hub_name)) return *found;
  FoundModel original = find_cached_or_original(hub_name, options);
  // Only the hub can tell which file a mere part of a name means, and that file may be here after all.
  if (!original.remote || original.entry == hub_name.file) return original;
  hub_name.file = original.entry;
  if (std::optional<FoundModel> found = find_in_store(hub_name)) return *found;
  const std::optional<FoundModel> cached = find_in_client_cache(hub_name);
  if (cached && !lacks_shards(*cached->files, cached->entry)) return *cached;
  return find_in_other_stores(hub_name.text()).value_or(original);
}

FoundModel find_source_model(const std::string& name, const Provenance& packed, const DownloadOptions& options) {
  HubName hub_name;
  if (std::optional<FoundModel> found = find_path(name, hub_name)) return *found;
  if (packed.commit.empty()) {
    const std::optional<StoredModel> stored = find_stored_model(hub_name);
    if (stored && stored->name.text() == packed.source) return find_in_store(hub_name).value();
  } else if (hub_name.revision == "main" && hub_name.repository() == packed.repository) {
    hub_name.revision = packed.commit;
  }
  return find_cached_or_original(hub_name, options);
}

FoundModel find_local_model(const std::string& name) {
  HubName hub_name;
  if (std::optional<FoundModel> found = find_path(name, hub_name)) return *found;
  if (std::optional<FoundModel> found = find_in_store(hub_name)) return *found;
  const std::optional<FoundModel> cached = find_in_client_cache(hub_name);
  if (cached && holds_weights(*cached) && !lacks_shards(*cached->files, cached->entry)) return *cached;
  if (std::optional<FoundModel> found = find_in_other_stores(hub_name.text())) return *found;
  if (cached) return *cached;
  fail_not_here(hub_name, "`sluice pull` downloads it");
}

std::optional<FoundModel> find_listed_model(const std::string& name) {
  const std::optional<HubName> hub_name = HubName::parse(name);
  if (!hub_name || (name.find('/') == std::string::npos && !hub_name->file.empty())) {
    if (std::optional<FoundModel> found = find_in_other_stores(name); found || !hub_name) return found;
  }
  if (std::optional<FoundModel> found = find_in_store(*hub_name)) return found;
  std::optional<FoundModel> cached = find_in_client_cache(*hub_name);
  if (cached && holds_weights(*cached) && !lacks_shards(*cached->files, cached->entry)) return cached;
  return find_in_other_stores(hub_name->text());
}

std::optional<ModelLocation> locate_model(const std::string& name) {
  try {
    const FoundModel found = find_local_model(name);
    return ModelLocation{found.files, found.entry, found.side_files};
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<FoundModel> list_local_models() {
  std::vector<StoredModel> stored = list_stored_models();
  std::ranges::stable_sort(stored, std::greater(), [](const StoredModel& model) {
    std::error_code missing;
    return fs::last_write_time(model.path / kManifestFile, missing);
  });
  std::vector<FoundModel> models;
  for (const StoredModel& model : stored) {
    if (model.complete) models.push_back({{std::make_shared<Folder>(model.path)}, {model.name.text()}, model.name});
  }
  for (const OtherModel& other : list_other_models()) {
    const auto is_namesake = [&](const FoundModel& model) { return model.provenance.source == other.name; };
    if (other.is_complete && other.problem.empty() && std::ranges::none_of(models, is_namesake))
      models.push_back({other.location, {other.name}});
  }
  return models;
}

std::string complete_model_name(const std::string& name) {
  std::error_code missing;
  if (name.empty() || name == "demo" || fs::exists(name, missing) || HubName::parse(name) || find_other_model(name))
    return name;
  std::vector<std::string> names;
  for (const FoundModel& model : list_local_models()) {
    if (lowercase(model.provenance.source).find(lowercase(name)) == std::string::npos) continue;
    if (describe_failure([&] { open_model(model); }).empty()) names.push_back(model.provenance.source);
  }
  if (names.size() > 1) fail("'{}' fits several models: {}", name, fmt::join(names, ", "));
  return names.empty() ? name : names[0];
}

FoundModel find_original(const HubName& name, const DownloadOptions& options) {
  if (hub_is_offline()) {
    if (std::optional<FoundModel> found = find_in_client_cache(name)) return *found;
    fail_not_here(name, "to download it, unset HF_HUB_OFFLINE");
  }
  const auto repository = std::make_shared<const HubRepository>(name, options);
  const std::vector<std::string> names = repository->all_names();
  std::optional<FoundModel> found =
      found_in_repository(repository, names, name, repository->commit(), Among::kAllFiles);
  if (!found) {
    const std::string choices = list_choices(gguf::list_models(names), name);
    fail("{} has no GGUF file that fits '{}'{}{}", name.repository(), name.file,
         choices.empty() ? "" : "; it has:", choices);
  }
  found->remote = repository;
  return *found;
}

}  // namespace sluice
