#pragma once

#include "cli/arguments.h"
#include "formats/open_model.h"

namespace sluice::cli {

// For commands that run a model: where `name` is on this machine, after pulling it if it is only on the hub.
ModelLocation obtain_model(const std::string& name, const EngineOptions& options);

}  // namespace sluice::cli
