#pragma once

#include "base/io/opened_files.h"
#include "engine/engine.h"
#include "engine/reuse/state_key.h"
#include "formats/open_model.h"
#include "service/status.h"

namespace sluice {

// Reads neither weights nor the tokenizer.
ModelTask task_of(const ModelSource& source);

// Throws a Refusal that says what the model does, unless that is `task`.
void require_task(const ModelDescription& model, ModelTask task);
[[noreturn]] void refuse_task(const ModelDescription& model, ModelTask task);

// For people: what a model with a RetrievalSpec does.
std::string describe_retrieval(const ModelConfig& config);

// The most tokens that an embedding model or a reranker takes of one input. A server's --max-context is meant for its
// chat models too, so it only ever lowers that.
int retrieval_context(const ModelConfig& config, const EngineOptions& options);

// What follows from the files alone.
ModelDescription describe_model(std::string name, const ModelSource& source);
ModelDescription describe_model(std::string name, const ModelSource& source, const Engine& engine);

// Stays the same for as long as the model lies in the same place.
StateKey model_key(const ModelLocation& location);

// Differs whenever the same tokens could lead to another state: other files, another back end or another release.
std::string state_identity(const OpenedFiles& files, const ModelSource& source, const Placement& placement);

}  // namespace sluice
