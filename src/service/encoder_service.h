#pragma once

#include "service/model_service.h"

namespace sluice {

// An encoder has no Engine. It runs on the CPU, in memory of a fixed size.
struct EncoderPlan {
  int context = 0;           // The most tokens of one input.
  size_t bytes = 0;          // All that it will take but its tokenizer: weights, a batch, threads and the queue.
  size_t minimum_bytes = 0;  // The smallest --memory that works, with what the process holds now.
};

// Reads no weights. Of the options, only the context, the threads and those of the host's memory count.
EncoderPlan plan_encoder(const ModelSource& source, const EngineOptions& options);

// What open_service() does with a model whose config has an `encoder`. Fails if the plan does not fit the budget.
std::unique_ptr<Service> open_encoder_service(std::unique_ptr<ModelSource> source, const ServiceSettings& settings);

}  // namespace sluice
