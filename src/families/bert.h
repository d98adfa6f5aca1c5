#pragma once

#include <optional>

#include "formats/layout/config.h"
#include "formats/layout/json_fields.h"

namespace sluice {

// With its tensors. Nothing for a model of another type.
std::optional<ModelConfig> read_bert_config(const JsonFields& top);

}  // namespace sluice
