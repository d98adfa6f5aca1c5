#pragma once

#include <string_view>

#include "formats/layout/config.h"
#include "formats/layout/json_fields.h"

namespace sluice {

// The config's kRetrievalField, which may be absent.
RetrievalSpec read_retrieval_spec(const JsonFields& top, const ModelConfig& config);

// For a decoder whose config has that field: sets its spec, and drops its head.
void read_decoder_retrieval(const JsonFields& top, ModelConfig& config);

// That field for Qwen3-Embedding and Qwen3-Reranker, and else null. Their configs are those of chat models, so in many
// conversions only the name tells.
SortedJson retrieval_implied_by_name(std::string_view model_type, std::string name);

}  // namespace sluice
