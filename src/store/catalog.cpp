#include "store/catalog.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/encoding/ascii.h"
#include "base/os/system.h"
#include "chat/template_traits.h"
#include "service/infill.h"
#include "service/model_facts.h"
#include "store/model_files.h"
#include "store/model_name.h"
#include "store/others/usual_tag.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

constexpr size_t kMaxNameBytes = 4096;

int64_t change_time(const ModelLocation& location) {
  std::error_code gone;
  const fs::path path = canonical_path(location);
  fs::file_time_type newest = fs::last_write_time(location.entry.empty() ? fs::path() : path, gone);
  for (const fs::directory_entry& file : fs::directory_iterator(path, gone))
    newest = std::max(newest, file.last_write_time(gone));
  if (newest == fs::file_time_type::min()) return 0;
  const auto since_1970 = std::chrono::file_clock::to_sys(newest).time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(since_1970).count();
}

// Agents' settings cannot hold every character, so `sluice launch` gives them names with dashes in place of some.
std::string plain_name(const std::string& name) {
  std::string plain = lowercase(name);
  std::ranges::replace_if(
      plain, [](unsigned char c) { return !std::isalnum(c); }, '-');
  return plain;
}

ModelDescription describe_files(const std::string& name, const ModelSource& source) {
  ModelDescription model = describe_model(name, source);
  model.context = source.config().retrieval ? retrieval_context(source.config(), {}) : source.config().max_positions;
  model.can_see = source.tower().has_value();
  describe_failure(
      [&] { model.can_infill = model.task == ModelTask::kGenerate && names_infill_markers(source.files()); });
  // A base model has no template.
  describe_failure([&] {
    const ChatTemplate chat_template = ChatTemplate::load(source.files(), std::nullopt);
    model.can_think = TemplateTraits(chat_template, find_dialect(source.config().dialect)).can_think;
  });
  return model;
}

std::string names_of(const std::vector<ModelOffer>& offers) {
  std::vector<std::string> names(offers.size());
  std::ranges::transform(offers, names.begin(), &ModelOffer::name);
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

Catalog::Catalog(Settings settings) : settings_(std::move(settings)), config_(Config::load()) {
  for (const Named& model : settings_.only) {
    if (described_.contains(model.name)) fail("two of the models are called '{}'", model.name);
    fixed_.push_back(describe(model));
  }
}

// While someone edits the file, the loaded models must go on answering. A load reports the error.
Config Catalog::read_config() {
  std::optional<Config> fresh;
  describe_failure([&] { fresh = Config::load(); });
  const std::lock_guard lock(mutex_);
  if (fresh) config_ = *std::move(fresh);
  return config_;
}

ModelOffer Catalog::describe(const Named& model) {
  const int64_t changed_at = change_time(model.location);
  const std::lock_guard lock(mutex_);
  const auto [known, is_new] = described_.try_emplace(model.name);
  auto& result = known->second.offer_or_obstacle;
  if (is_new || known->second.changed_at != changed_at) {
    known->second.changed_at = changed_at;
    try {
      const std::unique_ptr<ModelSource> source = open_model(model.location);
      adjust_model(*source, {});
      ModelOffer offer{describe_files(model.name, *source), model.location, changed_at, source->config().vocabulary};
      settings_.equip(offer);
      result = std::move(offer);
    } catch (const Error& error) {
      result = error.what();
    }
    release_free_memory();
  }
  if (const auto* obstacle = std::get_if<std::string>(&result))
    throw NotOffered(settings_.only.empty() ? fmt::format("{} cannot run: {}", model.name, *obstacle) : *obstacle);
  return std::get<ModelOffer>(result);
}

std::optional<Catalog::Named> Catalog::locate(const std::string& name, bool may_be_path) const {
  if (name == "demo" && (may_be_path || offers_all())) return Named{name, find_local_model(name)};
  try {
    if (may_be_path && name.starts_with('/')) return Named{name, find_local_model(name)};
    const std::optional<FoundModel> found = find_listed_model(name);
    return found ? std::optional(Named{found->provenance.source, *found}) : std::nullopt;
  } catch (const Error& error) {
    throw NotOffered(error.what());
  }
}

std::optional<ModelOffer> Catalog::find_exactly(const std::string& name, const Config& config) {
  if (const auto fixed = std::ranges::find(fixed_, name, &ModelOffer::name); fixed != fixed_.end()) return *fixed;
  const std::optional<std::string> meaning = config.find_alias(name);
  const std::optional<Named> model = locate(meaning.value_or(name), meaning || settings_.takes_paths);
  if (!model && meaning) throw NotOffered(fmt::format("the model that '{}' stands for is not on this machine", name));
  if (!model) return std::nullopt;
  if (offers_all()) {
    ModelOffer offer = describe(*model);
    const std::lock_guard lock(mutex_);
    if (model->name.starts_with('/')) by_path_.emplace(model->name, *model);
    return offer;
  }
  for (const ModelOffer& fixed : fixed_) {
    if (canonical_path(fixed.location) == canonical_path(model->location)) return fixed;
  }
  throw NotOffered(fmt::format("this server does not offer {}; it offers {}", model->name, names_of(fixed_)));
}

std::optional<ModelOffer> Catalog::find(const std::string& name) {
  Listing listing;
  return find(name, read_config(), listing);
}

std::optional<ModelOffer> Catalog::find(const std::string& name, const Config& config, Listing& listing) {
  const std::string bare = without_usual_tag(name);
  if (bare.empty() || name.size() > kMaxNameBytes) return std::nullopt;
  if (std::optional<ModelOffer> offer = find_exactly(name, config)) return offer;
  if (std::optional<ModelOffer> offer = bare == name ? std::nullopt : find_exactly(bare, config)) return offer;
  listing = list(config);
  const auto similar =
      std::ranges::find(*listing, plain_name(bare), [](const ModelOffer& offer) { return plain_name(offer.name()); });
  return similar == listing->end() ? std::nullopt : std::optional(*similar);
}

std::optional<ModelOffer> Catalog::find_default(const Config& config) {
  if (!offers_all() || !config.default_model()) return std::nullopt;
  const std::string& name = config.default_model().value();
  const std::optional<Named> model = locate(complete_model_name(config.find_alias(name).value_or(name)), true);
  if (!model) throw NotOffered(fmt::format("the default model, {}, is not stored; `sluice pull` fetches it", name));
  return describe(*model);
}

std::vector<ModelOffer> Catalog::list() { return list(read_config()); }

std::vector<ModelOffer> Catalog::list(const Config& config) {
  if (!offers_all()) return fixed_;
  std::vector<Named> models;
  for (const FoundModel& found : list_local_models()) models.push_back({found.provenance.source, found});
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [path, model] : by_path_) models.push_back(model);
  }
  std::vector<ModelOffer> offers;
  describe_failure([&] {
    if (std::optional<ModelOffer> offer = find_default(config)) offers.push_back(std::move(*offer));
  });
  for (const Named& model : models) {
    if (offers.empty() || offers[0].name() != model.name) describe_failure([&] { offers.push_back(describe(model)); });
  }
  std::ranges::stable_partition(offers,
                                [](const ModelOffer& offer) { return offer.description.task == ModelTask::kGenerate; });
  return offers;
}

ModelOffer Catalog::choose(const std::string& name, ModelTask task) {
  const Config config = read_config();
  Listing listing;
  if (std::optional<ModelOffer> offer = find(name, config, listing)) return *offer;
  if (const std::optional<ModelOffer> offer = find_default(config); offer && offer->description.task == task)
    return *offer;
  std::vector<ModelOffer> offers = listing ? *std::move(listing) : list(config);
  std::erase_if(offers, [task](const ModelOffer& offer) { return offer.description.task != task; });
  // It says itself what it cannot do.
  if (offers.empty() && fixed_.size() == 1) return fixed_[0];
  const char* kind = task == ModelTask::kGenerate ? "chat" : task == ModelTask::kEmbed ? "embedding" : "reranking";
  if (offers.empty()) {
    throw NotOffered(fmt::format("this server has no {} model; {}", kind,
                                 offers_all() ? "`sluice pull` fetches one" : "it offers " + names_of(fixed_)));
  }
  // Vectors of two models cannot be compared, so a pull must not change which one answers.
  if (task != ModelTask::kGenerate && offers_all() && offers.size() > 1)
    throw NotOffered(fmt::format("'{:.200}' names none of the {} models, which are {}", name, kind, names_of(offers)));
  return offers[0];
}

}  // namespace sluice
