#pragma once

// What the commands that run a model do first.

#include <memory>
#include <optional>
#include <string>

#include "cli/arguments.h"
#include "engine/engine.h"

namespace sluice::cli {

// For commands that are given their tokens.
EngineOptions without_automatic_drafts(EngineOptions options);

struct StartedEngine {
  std::unique_ptr<Engine> engine;
  double load_seconds;
};

// The model that the arguments name, pulled if need be.
std::unique_ptr<ModelSource> open_to_run(const Arguments& arguments);

// The options for a run over `tokens`. Fails if no budget could hold them; `what` begins that message.
EngineOptions options_for(const ModelConfig& config, EngineOptions options, size_t tokens, const char* what);

// The text of a file, or else of standard input.
std::string read_input(const Arguments& arguments, const std::optional<std::string>& path);

// Plans, prints the plan to standard error and loads the model.
StartedEngine start_engine(const ModelSource& source, const EngineOptions& options);

}  // namespace sluice::cli
