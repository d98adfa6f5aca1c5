#include <random>

#include "cli/report.h"
#include "cli/start.h"
#include "engine/machine_limits.h"

namespace sluice::cli {
namespace {

struct Measurement {
  RunStatistics run;
  MemoryPlan plan;
  Json json;
  std::string text;
};

Measurement measure(const ModelSource& source, const EngineOptions& options, std::span<const int32_t> tokens,
                    int prompt_tokens) {
  const auto [engine, load_seconds] = start_engine(source, options);
  BatchEntry entry{&engine->sequence(), tokens.first(prompt_tokens)};
  RunMeter meter(*engine);
  engine->run({.path = Path::kPrompt, .entries = {&entry, 1}});
  meter.end_prefill(prompt_tokens);
  for (const int32_t& token : tokens.subspan(prompt_tokens)) {
    entry.tokens = {&token, 1};
    engine->step({.path = Path::kDecode, .entries = {&entry, 1}});
  }
  const int steps = static_cast<int>(tokens.size()) - prompt_tokens;
  const RunStatistics run = meter.finish(steps, steps);
  Json json = run_json(run);
  json.update({{"load_seconds", load_seconds}, {"device_name", engine->placement().backend->device().name}});
  return {run, engine->placement().plan, json, describe_run(run)};
}

// One of the two phases: where its time went, and how long the machine needs at the least.
struct Phase {
  const char* name;
  int tokens;
  double seconds;
  ActivitySeconds activities;
  double memory_bytes;
  double disk_bytes;
};

void add_phase(const Phase& phase, const MachineLimits& limits, Measurement& result) {
  if (phase.tokens == 0) return;
  constexpr std::pair<Activity, const char*> kParts[] = {{Activity::kDense, "dense"},
                                                         {Activity::kExperts, "experts"},
                                                         {Activity::kDiskWait, "waiting_for_disk"},
                                                         {Activity::kReadHandling, "handling_reads"}};
  Json& json = result.json[phase.name];
  std::string text;
  for (const auto& [activity, field] : kParts) {
    // A GPU works apart from the thread that is timed.
    if (result.plan.gpu && activity != Activity::kDiskWait) continue;
    const double seconds = phase.activities[activity] / phase.tokens;
    json["seconds_per_token"][field] = seconds;
    std::string label = field;
    std::ranges::replace(label, '_', ' ');
    text += fmt::format("{}{} {:.2f} ms", text.empty() ? "" : ", ", label, 1000 * seconds);
  }
  result.text += report_line(phase.name, "a token: " + text);

  json["disk_bytes_read"] = static_cast<uint64_t>(phase.disk_bytes);
  const double for_memory = limits.memory ? phase.memory_bytes / *limits.memory : 0;
  const double for_disk = limits.disk ? phase.disk_bytes / *limits.disk : 0;
  const double least = std::max(for_memory, for_disk);
  if (least == 0) return;
  const char* bound = for_memory > for_disk ? "memory" : "disk";
  json.update({{"limit_tokens_per_second", phase.tokens / least}, {"limited_by", bound}});
  result.text += report_line("", fmt::format("{:.0f}% of the {:.1f} tokens/s that the {} allows",
                                             100 * least / phase.seconds, phase.tokens / least, bound));
}

void add_limits(const MachineLimits& limits, Measurement& result) {
  for (const auto& [name, speed] : {std::pair{"memory", limits.memory}, std::pair{"disk", limits.disk}}) {
    if (!speed) continue;
    result.json[fmt::format("{}_bytes_per_second", name)] = *speed;
    result.text += report_line("machine", fmt::format("reads {:.2f} GB/s from {}", *speed / 1e9, name));
  }
}

}  // namespace

int run_bench(const Arguments& arguments) {
  const std::unique_ptr<ModelSource> source = open_to_run(arguments);
  const int prompt = arguments.prompt_tokens;
  const int steps = arguments.tokens.value_or(128);
  EngineOptions options = options_for(source->config(), arguments.engine, prompt + steps, "the benchmark needs");
  options.preload = true;
  std::mt19937_64 random(arguments.sampling.seed.value_or(0));
  std::vector<int32_t> tokens(prompt + steps);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % source->config().vocabulary);

  Measurement result = measure(*source, options, tokens, prompt);
  const RunStatistics& run = result.run;
  const MachineLimits limits = MachineLimits::measure(*source, result.plan, options);
  add_limits(limits, result);
  // Arithmetic, not memory, bounds a prompt.
  add_phase(
      {"prefill", prompt, run.prefill_seconds, run.prefill_activities, 0, static_cast<double>(run.prefill_disk_bytes)},
      limits, result);
  add_phase({"decode", steps, run.decode_seconds, run.decode_activities,
             static_cast<double>(steps * bytes_for_a_token(*source, prompt + steps / 2)),
             static_cast<double>(run.disk_bytes - run.prefill_disk_bytes)},
            limits, result);
  arguments.json ? print_json(result.json) : print(result.text);
  return 0;
}

}  // namespace sluice::cli
