#include "capi/loaded_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "api/field.h"
#include "api/status.h"
#include "hub/settings.h"
#include "service/model_service.h"
#include "store/drafters.h"
#include "store/model_name.h"

namespace sluice::capi {
namespace {

constexpr size_t kMaxWarnings = 32;

// As the command line would spell it. There, a size needs its unit.
std::string option_text(const api::Field& field, const Option& option) {
  if (!field.json().is_number()) return field.loose_text();
  const double number = field.json().get<double>();
  if (option.value == "SIZE") return number == 0 ? "0" : fmt::format("{:.0f}B", number);
  return field.json().is_number_float() ? fmt::format("{}", number) : field.loose_text();
}

ModelOptions read_model_options(const Json& given) {
  ModelOptions options;
  const std::vector<Option> table = all_model_options(options);
  std::vector<std::string> keys(table.size());
  std::ranges::transform(table, keys.begin(), &Option::key);
  for (const auto& item : given.items()) {
    const api::Field field = api::Field(given)[item.key()];
    const size_t index = std::ranges::find(keys, item.key()) - keys.begin();
    if (index == keys.size()) field.refuse(fmt::format("is not an option; there are {}", fmt::join(keys, ", ")));
    try {
      if (field) table[index].set(option_text(field, table[index]));
    } catch (const Error& error) {
      field.refuse(error.what());
    }
  }
  return options;
}

ModelLocation find_drafter(const api::Field& draft) try {
  return find_local_model(draft.loose_text());
} catch (const Error& error) {
  draft.refuse(fmt::format("must be auto, off, mtp or ngram, or name a drafter: {}", error.what()));
}

}  // namespace

LoadedModel::LoadedModel(const std::string& name, uint64_t memory_bytes, const Json& options) {
  const ModelOptions chosen = read_model_options(options);
  ServiceSettings settings = service_settings(chosen);
  settings.engine.is_embedded = true;
  if (settings.cache_disk_bytes > 0) settings.cache_folder = prefix_cache_folder();
  if (chosen.drafter)
    settings.engine.given_drafter =
        drafter_to_run(open_model(find_drafter(api::Field(options)["draft"])), settings.engine);
  settings.name = name;
  if (memory_bytes > 0) settings.engine.memory_bytes = memory_bytes;
  settings.warn = [this](const std::string& warning) { warn(warning); };
  settings.start_engine = [this](const ModelSource& source, const EngineOptions& engine) {
    Placement placement = Placement::choose(source, engine);
    if (!placement.note.empty()) warn("not using the GPU: " + placement.note);
    return std::make_unique<Engine>(source, std::move(placement), engine);
  };
  service_ = open_service(find_local_model(name), std::move(settings));
}

Json LoadedModel::statistics() const {
  Json status = api::service_status_json(*service_);
  const std::lock_guard lock(mutex_);
  status["warnings"] = warnings_;
  return status;
}

void LoadedModel::warn(const std::string& warning) {
  const std::lock_guard lock(mutex_);
  if (warnings_.size() == kMaxWarnings) warnings_.pop_front();
  warnings_.push_back(warning);
}

}  // namespace sluice::capi
