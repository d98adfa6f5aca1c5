#include "cli/start.h"

#include <algorithm>

#include "base/error.h"
#include "cli/report.h"
#include "cli/store_options.h"
#include "hub/settings.h"
#include "store/drafters.h"
#include "store/model_name.h"
#include "store/pull.h"

namespace sluice::cli {
namespace {

constexpr uint64_t kDefaultCacheDiskBytes = 10 * kGiB;

std::optional<std::filesystem::path> as_path(const std::string& model) {
  std::error_code missing;
  const std::filesystem::path path = std::filesystem::canonical(model, missing);
  return missing || model == "demo" ? std::nullopt : std::optional(path);
}

std::string describe_lossy_options(const EngineOptions& options) {
  std::string text;
  const auto add = [&text](const std::string& option) {
    text += report_line("lossy", option + " changes the model's output");
  };
  if (options.experts_per_token) add(fmt::format("--experts-per-token {}", *options.experts_per_token));
  if (options.yarn_factor) add(fmt::format("--yarn {}", *options.yarn_factor));
  if (options.kv_bits == 8) add("--kv-bits 8");
  return text;
}

}  // namespace

void add_run_parameters(Command& command, RunArguments& arguments) {
  command.add(text_option("MODEL", arguments.model, "TEXT", kModelHelp));
  command.add_json(arguments.json);
  add_verbose(command, arguments);
  command.add(engine_options(arguments));
  command.add(sampling_options(arguments));
  use_config(command, arguments);
}

void add_verbose(Command& command, RunArguments& arguments) {
  command.add(flag_option("--verbose", arguments.verbose, "Print the whole memory plan at start-up"));
}

void use_config(Command& command, RunArguments& arguments) {
  command.prepare = [&arguments](const Command& self, const Given& given) {
    const Config config = Config::load();
    arguments.given = given;
    arguments.model = resolve_model(arguments.model, config);
    if (arguments.model.empty()) throw UsageError(fmt::format("MODEL is required; see `sluice {} --help`", self.name));
    OptionTexts texts = config.options_for(arguments.model);
    std::erase_if(
        texts, [&](const auto& text) { return std::ranges::count(self.parameters, text.first, &Option::name) == 0; });
    fill_in(arguments, std::move(texts));
  };
}

std::string resolve_model(const std::string& name, const Config& config) {
  const std::string asked = name.empty() ? config.default_model().value_or("") : name;
  return complete_model_name(config.find_alias(asked).value_or(asked));
}

void fill_in(RunArguments& arguments, OptionTexts texts) {
  std::erase_if(texts, [&](const auto& text) { return arguments.given.has(text.first); });
  set_options(configurable_options(arguments), texts);
}

std::string lasting_name(const std::string& model) { return as_path(model).value_or(model); }

std::string served_name(const std::string& model) {
  const std::optional<std::filesystem::path> path = as_path(model);
  return path ? path->filename().string() : model;
}

void add_images(Command& command, std::vector<std::string>& images, const std::string& help) {
  command.add_list("--image", images, "FILE", help + "; may be repeated");
}

ModelLocation obtain(const std::string& name, const EngineOptions& options) {
  PackSettings settings = reporting_settings();
  settings.memory_bytes = std::min(options.memory_bytes.value_or(kDownloadMemoryBytes), kDownloadMemoryBytes);
  return obtain_model(name, settings);
}

ModelLocation obtain_drafter(const std::string& name, const EngineOptions& options) {
  if (const FoundModel found = find_model(name);
      found.remote && open_model(found)->config().role == ModelRole::kModel) {
    fail("{} is a whole model; `sluice pull MODEL --mtp {}` fetches only its MTP head", name, name);
  }
  return obtain(name, options);
}

void open_given_drafter(ModelOptions& options) {
  if (!options.drafter) return;
  options.engine.given_drafter =
      drafter_to_run(open_model(obtain_drafter(*options.drafter, options.engine)), options.engine);
}

std::unique_ptr<ModelSource> open_to_run(const RunArguments& arguments) {
  std::unique_ptr<ModelSource> source = open_model(obtain(arguments.model, arguments.engine));
  adjust_model(*source, arguments.engine);
  return source;
}

EngineOptions options_for(const ModelConfig& config, EngineOptions options, size_t tokens, const char* what) {
  if (const size_t limit = options.max_context.value_or(config.max_positions); tokens > limit) {
    fail("{} {} tokens, but the context holds {}, the limit set by {}", what, tokens, limit,
         options.max_context ? "--max-context" : "the model; --yarn FACTOR stretches it");
  }
  options.needed_context = static_cast<int>(tokens);
  return options;
}

EngineOptions without_automatic_drafts(EngineOptions options) {
  if (options.draft == DraftChoice::kAuto) options.draft = DraftChoice::kOff;
  return options;
}

TextLimit prompt_limit(const EngineOptions& options) {
  // Tokenizing takes several times the text's size, and comes before the memory plan.
  constexpr size_t kBudgetPerTextByte = 32;
  if (!options.memory_bytes) return {};
  return {std::clamp(*options.memory_bytes / kBudgetPerTextByte, kMiB, kMaxTextBytes), "text under this --memory"};
}

StartedEngine start_engine(const ModelSource& source, const EngineOptions& options, const RunArguments& arguments) {
  const Stopwatch stopwatch;
  Placement placement = Placement::choose(source, options);
  std::string text = arguments.verbose
                         ? describe_geometry(source.config()) + describe_weights(source) + describe_placement(placement)
                         : describe_start(served_name(arguments.model), placement);
  text += describe_lossy_options(options);
  // Beside other models, it may yet have to wait for room.
  if (!options.pool || options.pool->is_empty()) write_aside(std::exchange(text, {}));
  StartedEngine started{std::make_unique<Engine>(source, std::move(placement), options), stopwatch.seconds()};
  if (const Drafting& drafting = started.engine->placement().drafting; drafting.learned && !started.engine->drafter())
    text += fmt::format("warning: going on without the model's drafter: {}\n", drafting.note);
  text += describe_misses(*started.engine);
  if (arguments.verbose) text += fmt::format("loaded   in {:.2f} s\n\n", started.load_seconds);
  write_aside(text);
  return started;
}

ServiceSettings reporting_service_settings(const RunArguments& arguments) {
  ServiceSettings settings = service_settings(arguments);
  settings.name = served_name(arguments.model);
  settings.cache_folder = prefix_cache_folder();
  settings.cache_disk_bytes = arguments.cache_disk_bytes.value_or(kDefaultCacheDiskBytes);
  settings.warn = [](const std::string& warning) { warn("warning: " + warning); };
  settings.on_encoder_loaded = [](const ModelDescription& model, size_t bytes) {
    report("Running {} on {}, with room for {} tokens.\nIt takes about {} of memory.\n", model.name, model.device,
           model.context, describe_size(bytes));
  };
  settings.start_engine = [arguments](const ModelSource& source, const EngineOptions& options) {
    return start_engine(source, options, arguments).engine;
  };
  return settings;
}

}  // namespace sluice::cli
