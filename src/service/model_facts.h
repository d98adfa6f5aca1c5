#pragma once

#include "engine/engine.h"
#include "formats/open_model.h"
#include "service/status.h"

namespace sluice {

ModelDescription describe_model(std::string name, const ModelSource& source, const Engine& engine);

// Differs whenever the same tokens could lead to another state: other files, another back end or another release.
std::string state_identity(const ModelLocation& location, const ModelSource& source, const MemoryPlan& plan);

}  // namespace sluice
