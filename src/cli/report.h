#pragma once

// What the commands print about a model, a plan and a run.

#include <memory>
#include <string>
#include <string_view>

#include "base/encoding/json.h"
#include "engine/run_meter.h"
#include "terminal/output.h"

namespace sluice::cli {

void print_json(const Json& value);

std::string report_line(std::string_view label, std::string_view text);
std::string describe_geometry(const ModelConfig& config);
std::string describe_weights(const ModelSource& source);
// Two lines for people.
std::string describe_start(const std::string& name, const Placement& placement);
std::string describe_placement(const Placement& placement);
std::string describe_misses(const Engine& engine);
std::string describe_run(const RunStatistics& run);

Json geometry_json(const ModelConfig& config);
Json weights_json(const ModelSource& source);
Json placement_json(const Placement& placement, const ModelSource& source);
Json run_json(const RunStatistics& run);

}  // namespace sluice::cli
