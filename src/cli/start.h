#pragma once

// What the commands that run a model do first.

#include <memory>
#include <optional>
#include <string>

#include "base/io/text_file.h"
#include "cli/command.h"
#include "engine/engine.h"
#include "service/model_service.h"
#include "store/config.h"

namespace sluice::cli {

struct RunArguments : ModelOptions {
  std::string model;
  bool json = false;
  bool verbose = false;
  Given given;
};

// MODEL, --json, --verbose, and the options for the engine and for sampling. The config file fills in what they leave
// out.
void add_run_parameters(Command& command, RunArguments& arguments);
void add_verbose(Command& command, RunArguments& arguments);
// Makes the command take its model and its options from the config file where the command line has none.
void use_config(Command& command, RunArguments& arguments);

// What a MODEL argument means as an alias or a part of a name. An empty one means the default model, and stays empty if
// there is none.
std::string resolve_model(const std::string& name, const Config& config);
// Sets those of `texts` that the command line has not given.
void fill_in(RunArguments& arguments, OptionTexts texts);
// In a form that holds in another working directory.
std::string lasting_name(const std::string& model);
// As clients know it. They need not learn where a model lies on the disk.
std::string served_name(const std::string& model);

void add_images(Command& command, std::vector<std::string>& images, const std::string& help);

// Where `name` is on this machine, after pulling it if it is only on the hub.
ModelLocation obtain(const std::string& name, const EngineOptions& options);
// The same for what --draft names. It refuses to pull a whole model.
ModelLocation obtain_drafter(const std::string& name, const EngineOptions& options);

// Opens the model that --draft names, if it names one, and pulls it if need be.
void open_given_drafter(ModelOptions& options);

// For commands that are given their tokens.
EngineOptions without_automatic_drafts(EngineOptions options);

struct StartedEngine {
  std::unique_ptr<Engine> engine;
  double load_seconds;
};

// The model that the arguments name, pulled if need be.
std::unique_ptr<ModelSource> open_to_run(const RunArguments& arguments);

// The options for a run over `tokens`. Fails if no budget could hold them; `what` begins that message.
EngineOptions options_for(const ModelConfig& config, EngineOptions options, size_t tokens, const char* what);

// For a prompt from a file or a pipe.
TextLimit prompt_limit(const EngineOptions& options);

// Plans, says on standard error what will run, and loads the model.
StartedEngine start_engine(const ModelSource& source, const EngineOptions& options, const RunArguments& arguments);

// For a model with a prefix cache, which says what it does on standard error.
ServiceSettings reporting_service_settings(const RunArguments& arguments);

}  // namespace sluice::cli
