#include "store/others/other_stores.h"

#include <algorithm>
#include <iterator>

#include "base/encoding/ascii.h"
#include "base/error.h"
#include "base/os/system.h"
#include "formats/layout/model_texts.h"
#include "hub/client_cache.h"
#include "hub/file_choice.h"
#include "hub/settings.h"
#include "store/model_files.h"
#include "store/others/readers.h"
#include "store/others/usual_tag.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

void append(std::vector<OtherModel>& models, std::vector<OtherModel> more) {
  std::ranges::move(more, std::back_inserter(models));
}

std::vector<OtherModel> list_programs_models() {
  std::vector<OtherModel> models;
  for (const auto list : {list_ollama_models, list_lm_studio_models, list_llama_cpp_models}) append(models, list());
  return models;
}

// Among those that `is_candidate` takes, the one whose file `name.file` means.
std::optional<OtherModel> choose_other(const std::vector<OtherModel>& models, const HubName& name,
                                       FunctionRef<bool(const OtherModel&)> is_candidate) {
  std::vector<std::string> files;
  std::vector<const OtherModel*> candidates;
  for (const OtherModel& model : models) {
    if (!model.hub_name || !is_candidate(model)) continue;
    const std::string& file = model.hub_name->file;
    if (file == name.file) return model;
    if (file.empty() || std::ranges::count(files, file) > 0) continue;
    files.push_back(file);
    candidates.push_back(&model);
  }
  if (candidates.empty()) return std::nullopt;
  HubName asked = candidates.front()->hub_name.value();
  asked.file = name.file;
  const std::optional<std::string> file = choose_file(files, asked, Among::kSomeFiles);
  if (!file) return std::nullopt;
  return *candidates[std::ranges::find(files, *file) - files.begin()];
}

}  // namespace

fs::path in_home(const fs::path& relative) {
  const std::string home = environment("HOME");
  return home.empty() ? fs::path() : home / relative;
}

std::vector<OtherModel> list_repository_models(const fs::path& folder, const HubName& name, const std::string& owner) {
  const auto files = std::make_shared<Folder>(folder);
  const std::vector<std::string> names = files_under(folder);
  std::vector<std::string> entries = list_gguf_choices(names);
  if (has_checkpoint(*files, names)) entries.insert(entries.begin(), "");
  std::vector<OtherModel> models;
  for (const std::string& entry : entries) {
    HubName own = name;
    own.file = entry;
    OtherModel& model = models.emplace_back(OtherModel{own.text(), owner, {files, entry}, own});
    model.problem = describe_failure([&] { model.is_complete = !lacks_shards(*files, entry); });
  }
  return models;
}

std::vector<OtherModel> list_snapshot_models(const fs::path& cache, const std::string& owner) {
  std::vector<OtherModel> models;
  for (const CachedSnapshot& snapshot : list_snapshots(cache))
    append(models, list_repository_models(snapshot.folder, snapshot.name, owner));
  return models;
}

std::vector<OtherModel> list_other_models() {
  std::vector<OtherModel> models = list_snapshot_models(hub_cache_folder(), "Hugging Face");
  append(models, list_programs_models());
  return models;
}

std::optional<OtherModel> find_other_model(const std::string& name) {
  std::vector<OtherModel> models = list_programs_models();
  std::erase_if(models, [](const OtherModel& model) { return !model.is_complete; });
  // With a slash, the letter case counts: "qwen/qwen3-8b" may be a 4-bit file where "Qwen/Qwen3-8B" is the original.
  const auto spelled = [&](const std::string& text) {
    return name.find('/') == std::string::npos ? lowercase(text) : text;
  };
  for (const OtherModel& model : models) {
    if (spelled(model.name) == spelled(name) || spelled(model.name) == spelled(with_usual_tag(name))) return model;
  }
  if (const std::optional<HubName> hub_name = HubName::parse(name)) {
    const auto is_of_repository = [&](const OtherModel& model) {
      const HubName& own = model.hub_name.value();
      return lowercase(own.repository()) == lowercase(hub_name->repository()) && own.revision == hub_name->revision;
    };
    if (std::optional<OtherModel> model = choose_other(models, *hub_name, is_of_repository)) return model;
  }
  // LM Studio's KEY[@TYPE].
  const size_t at = name.find('@');
  const std::string key = spelled(name.substr(0, at));
  return choose_other(models, {.file = at == std::string::npos ? "" : name.substr(at + 1)},
                      [&](const OtherModel& model) { return std::ranges::count(model.keys, key) > 0; });
}

std::string find_obstacle(const OtherModel& model) {
  if (!model.problem.empty()) return model.problem;
  if (!model.is_complete) return "some of its files are missing";
  return describe_failure([&] {
    const std::unique_ptr<ModelSource> source = open_model(model.location);
    if (source->config().role != ModelRole::kModel) fail("it is a drafter, for --draft");
    if (!ModelTexts(source->files()).has_tokenizer()) fail("it has no tokenizer");
  });
}

}  // namespace sluice
