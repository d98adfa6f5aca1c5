#include "service/model_options.h"

#include <cmath>
#include <map>

#include "backend/operands.h"
#include "base/durations.h"
#include "base/encoding/ascii.h"
#include "base/io/text_file.h"
#include "formats/layout/config.h"
#include "vision/image_tokens.h"

namespace sluice {
namespace {

// The names are in the order of the enumeration.
template <class Choice>
Option enum_option(std::string name, Choice& target, const std::vector<std::string>& names, std::string help) {
  return choice_option(std::move(name), names, std::move(help), [&target, names](const std::string& choice) {
    target = static_cast<Choice>(std::ranges::find(names, choice) - names.begin());
  });
}

Option draft_option(ModelOptions& options) {
  const auto set = [&options](const std::string& text) {
    const std::map<std::string, DraftChoice> kinds = {{"auto", DraftChoice::kAuto},
                                                      {"off", DraftChoice::kOff},
                                                      {"mtp", DraftChoice::kMtp},
                                                      {"ngram", DraftChoice::kNgram}};
    const auto kind = kinds.find(lowercase(text));
    options.engine.draft = kind == kinds.end() ? DraftChoice::kGiven : kind->second;
    if (kind == kinds.end()) options.drafter = text;
  };
  return {"--draft", "auto|off|mtp|ngram|PATH", "What drafts tokens ahead; the output stays the same", set};
}

Option device_option(std::string& device) {
  Option option =
      choice_option("--device", device_names(), "Where to compute; cuda:N or vulkan:N is one of `sluice devices`",
                    [&device](const std::string& name) { device = name; });
  option.set = [&device, choose = option.set](const std::string& text) {
    is_device_name(text) ? void(device = text) : choose(text);
  };
  return option;
}

}  // namespace

Option threads_option(EngineOptions& engine) {
  return number_option("--threads", engine.threads, 1, 1024, "CPU threads; the default is one for each core");
}

std::vector<Option> engine_options(ModelOptions& options) {
  EngineOptions& engine = options.engine;
  return {
      size_option("--memory", engine.memory_bytes, "Ceiling on the process's peak resident memory, such as 4G"),
      size_option("--expert-cache", engine.expert_cache_bytes, "A smaller expert cache than the budget would allow"),
      size_option("--gpu-memory", engine.gpu_memory_bytes, "Ceiling on GPU memory"),
      device_option(engine.device),
      enum_option("--cpu-experts", engine.cpu_experts, {"auto", "on", "off"},
                  "Compute experts that the GPU lacks on the CPU; it changes the last bits"),
      threads_option(engine),
      number_option("--max-context", engine.max_context, 1, kMaxOptionTokens, "Longest conversation, in tokens"),
      number_option("--yarn", engine.yarn_factor, 1.0F, kMaxYarnFactor,
                    "Stretch the model's context by this factor; it changes the output at any length"),
      choice_option("--kv-bits", {"8", "16"},
                    "Of cached keys and values; 8 nearly halves them, and changes the output a little",
                    [&engine](const std::string& bits) { engine.kv_bits = std::stoi(bits); }),
      draft_option(options),
      number_option("--draft-tokens", engine.draft_tokens, 1, kMaxDraftTokens,
                    "Draft this many in every pass; the default is what pays"),
      number_option("--chunk", engine.chunk_rows, 1, 16384, "Most prompt tokens in one pass"),
      number_option("--experts-per-token", engine.experts_per_token, 1, 256,
                    "Use fewer experts than the model asks for: faster, but it changes the output"),
      text_option("--trace", engine.trace_file, "FILE", "Write a timeline that Perfetto opens"),
  };
}

std::vector<Option> sampling_options(ModelOptions& options) {
  SamplingChoices& sampling = options.sampling;
  return {
      number_option("--temperature", sampling.temperature, 0.0F, 100.0F, "0 is greedy; defaults come from the model"),
      number_option("--top-k", sampling.top_k, 0, kMaxOptionTokens, "Keep the K likeliest tokens; 0 keeps all"),
      number_option("--top-p", sampling.top_p, 0.0F, 1.0F, "Keep the likeliest tokens up to this total probability"),
      number_option("--min-p", sampling.min_p, 0.0F, 1.0F,
                    "Drop tokens below this share of the likeliest one's probability"),
      number_option("--presence-penalty", sampling.presence_penalty, -100.0F, 100.0F,
                    "Subtracted from tokens already generated"),
      number_option("--frequency-penalty", sampling.frequency_penalty, -100.0F, 100.0F, "The same, once for each time"),
      number_option("--repetition-penalty", sampling.repetition_penalty, 0.01F, 100.0F,
                    "Divides the logits of tokens in the prompt or the answer"),
      number_option("--seed", sampling.seed, uint64_t{0}, UINT64_MAX, "Makes the run repeatable"),
  };
}

std::vector<Option> prefix_cache_options(ModelOptions& options) {
  return {
      size_option("--cache-memory", options.engine.prefix_cache_bytes, "The prefix cache's share of --memory",
                  Zero::kAllowed),
      size_option("--cache-disk", options.cache_disk_bytes,
                  "Most disk space for the prefix cache; the default is 10G, and 0 stores nothing", Zero::kAllowed),
  };
}

std::vector<Option> queue_options(ModelOptions& options) {
  return {
      number_option("--parallel", options.parallel, 1, 256, "Requests that run together; the default is 4"),
      number_option("--queue", options.queue_length, 0, 4096,
                    "Requests that may wait; the default is all that fit in memory"),
  };
}

Option image_tokens_option(ModelOptions& options) {
  return number_option(
      "--image-tokens", options.image_tokens, 0, kMaxImageTokens,
      fmt::format("Most tokens for one image; the default is {}, and 0 reads none", kDefaultImageTokens));
}

Option thinking_budget_option(ModelOptions& options) {
  return number_option("--thinking-budget", options.thinking_budget, 0, kMaxOptionTokens,
                       "Most tokens of reasoning in an answer, unless the request says");
}

Option unload_after_option(ModelOptions& options) {
  const auto set = [&options](const std::string& text) {
    options.keep_seconds = lowercase(text) == "never" ? INFINITY : parse_duration(text);
    if (!options.keep_seconds) fail("must be a time such as 90s, 5m or 2h, or never, not '{}'", text);
  };
  return {"--unload-after", "TIME", "Unload an idle model; the default is 30m, or never for one that is named here",
          set};
}

// The file is read at once, so that a slip in its name costs no download.
Option chat_template_option(ModelOptions& options) {
  const auto set = [&options](const std::string& path) {
    try {
      options.chat_template = {path, read_text_file(path)};
    } catch (const Error& error) {
      fail("must name a text file: {}", error.what());
    }
    if (trimmed(options.chat_template->text).empty()) fail("must name a template, but {} is empty", path);
  };
  return {"--chat-template", "FILE", "A Jinja template to use in place of the model's", set};
}

std::vector<Option> all_model_options(ModelOptions& options) {
  std::vector<Option> all = {image_tokens_option(options), thinking_budget_option(options),
                             chat_template_option(options)};
  for (const auto group : {engine_options, sampling_options, prefix_cache_options, queue_options}) {
    for (Option& option : group(options)) all.push_back(std::move(option));
  }
  return all;
}

}  // namespace sluice
