#include "capi/loaded_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/choice_names.h"
#include "hub/model_name.h"
#include "hub/settings.h"
#include "server/field.h"
#include "server/status.h"
#include "service/model_service.h"
#include "vision/image_tokens.h"

namespace sluice::capi {
namespace {

using server::Field;

constexpr size_t kMaxWarnings = 32;
constexpr int kMaxContext = 1 << 24;
constexpr std::string_view kOptions[] = {"device",       "threads",      "max_context", "parallel",   "queue",
                                         "expert_cache", "cache_memory", "cache_disk",  "gpu_memory", "memory",
                                         "image_tokens", "draft",        "kv_bits",     "yarn",       "cpu_experts"};

std::optional<size_t> read_size(const Field& field) {
  constexpr double kLargest = 0x1p60;
  if (!field.is_string()) {
    const std::optional<double> bytes = field.number(0, kLargest);
    return bytes ? std::optional(static_cast<size_t>(*bytes)) : std::nullopt;
  }
  try {
    return field.is("0") ? 0 : parse_size(field.loose_text());
  } catch (const Error& error) {
    field.refuse(fmt::format("is wrong: {}", error.what()));
  }
}

template <class Choice, size_t kCount>
Choice read_choice(const Field& field, const ChoiceNames<Choice, kCount>& choices) {
  const std::vector<std::string> names = choices.names();
  if (const std::optional<Choice> choice = choices.find(field.string().value_or(names.front()))) return *choice;
  field.refuse(fmt::format("must be {} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back()));
}

ServiceSettings read_settings(const Field& options) {
  for (const auto& item : options.json().items()) {
    if (std::ranges::count(kOptions, item.key()) > 0) continue;
    options[item.key()].refuse(fmt::format("is not an option; there are {}", fmt::join(kOptions, ", ")));
  }
  ServiceSettings settings;
  settings.engine.is_embedded = true;
  settings.engine.memory_bytes = read_size(options["memory"]);
  settings.engine.device = read_choice(options["device"], kDeviceNames);
  settings.engine.cpu_experts = read_choice(options["cpu_experts"], kCpuExpertsNames);
  settings.engine.threads = options["threads"].integer(1, 1024);
  settings.engine.max_context = options["max_context"].integer(1, kMaxContext);
  settings.engine.sequences = options["parallel"].integer(1, 256).value_or(4);
  settings.engine.expert_cache_bytes = read_size(options["expert_cache"]);
  settings.engine.gpu_memory_bytes = read_size(options["gpu_memory"]);
  settings.engine.prefix_cache_bytes = read_size(options["cache_memory"]);
  settings.engine.draft = read_choice(options["draft"], kDraftNames);
  settings.engine.yarn_factor = options["yarn"].number(1, kMaxYarnFactor);
  settings.engine.kv_bits = options["kv_bits"].integer(1).value_or(16);
  if (settings.engine.kv_bits != 8 && settings.engine.kv_bits != 16) options["kv_bits"].refuse("must be 8 or 16");
  settings.image_tokens = options["image_tokens"].integer(0, kMaxImageTokens);
  settings.queue_length = options["queue"].integer(0, 4096).value_or(32);
  settings.cache_disk_bytes = read_size(options["cache_disk"]).value_or(0);
  if (settings.cache_disk_bytes > 0) settings.cache_folder = sluice_home() / "prefix-cache";
  return settings;
}

}  // namespace

LoadedModel::LoadedModel(const std::string& name, uint64_t memory_bytes, const Json& options) {
  ServiceSettings settings = read_settings(Field(options));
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
  Json status = server::service_status_json(*service_);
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
