#pragma once

// What the commands that write a model share: --experts, --dense and --embeddings, and the report of their cost.

#include <memory>
#include <string>

#include "base/json.h"
#include "cli/arguments.h"
#include "formats/model_source.h"

namespace sluice::cli {

// Prints warnings to standard error. With or without options, the result refuses weights that are not finite.
std::unique_ptr<ModelSource> apply_quantize_options(std::unique_ptr<ModelSource> source, const Arguments& arguments);

// The error of whatever has been rounded while `source` was read: lines, and an object to merge into a result.
// Both are empty if all values were kept.
std::string describe_conversion(const ModelSource& source);
Json conversion_json(const ModelSource& source);

}  // namespace sluice::cli
