#pragma once

// The one table of the options with which a model is loaded. The library takes all of them, and each command those
// groups that apply to it.

#include <climits>
#include <optional>
#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/schedule/sampling_choices.h"
#include "service/option.h"
#include "text/chat_template.h"

namespace sluice {

// The most that an option which counts tokens takes.
constexpr int kMaxOptionTokens = 1 << 24;

struct ModelOptions {
  EngineOptions engine;
  std::optional<std::string> drafter;  // The name of the model that becomes `engine.given_drafter`.
  SamplingChoices sampling;            // Between a request's own and the model's.
  std::optional<int> image_tokens;     // The most for one image.
  std::optional<int> thinking_budget;
  std::optional<TemplateFile> chat_template;
  std::optional<size_t> cache_disk_bytes;
  int parallel = 4;
  int queue_length = INT_MAX / 4;
  std::optional<double> keep_seconds;  // For which a server keeps it loaded without a request.
};

std::vector<Option> engine_options(ModelOptions& options);
std::vector<Option> sampling_options(ModelOptions& options);
std::vector<Option> prefix_cache_options(ModelOptions& options);
std::vector<Option> queue_options(ModelOptions& options);
Option image_tokens_option(ModelOptions& options);
Option thinking_budget_option(ModelOptions& options);
Option chat_template_option(ModelOptions& options);
Option unload_after_option(ModelOptions& options);
// One of engine_options(), which packing takes too.
Option threads_option(EngineOptions& engine);

// Those that the library takes.
std::vector<Option> all_model_options(ModelOptions& options);

}  // namespace sluice
