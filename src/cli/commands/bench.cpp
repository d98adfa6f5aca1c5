#include <random>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/start.h"
#include "engine/memory/machine_limits.h"

namespace sluice::cli {
namespace {

struct BenchArguments : RunArguments {
  int prompt_tokens = 1024, tokens = 128, pass_tokens = 1, streams = 1, depth = 0;
  bool warm = false;
};

struct Measurement {
  RunStatistics run;
  MemoryPlan plan;
  Json json;
  std::string text;
};

// All draft tokens count as accepted, which costs most: the delta nets then have to take each of them in.
void decode(Engine& engine, const std::vector<std::vector<int32_t>>& streams, int first, int pass_tokens) {
  for (const int end = static_cast<int>(streams[0].size()); first < end; first += pass_tokens) {
    const int rows = std::min(pass_tokens, end - first);
    std::vector<BatchEntry> entries(streams.size());
    for (int i = 0; i < std::ssize(streams); ++i)
      entries[i] = {.sequence = &engine.sequence(i),
                    .tokens = std::span(streams[i]).subspan(first, rows),
                    .logit_rows = rows,
                    .draft_tokens = rows - 1};
    engine.step({.path = Path::kDecode, .entries = entries, .count_accepted = [](const BatchEntry& entry) {
                   return entry.draft_tokens;
                 }});
  }
}

RunStatistics run_once(Engine& engine, const BenchArguments& arguments, int vocabulary, uint64_t seed) {
  const int prompt = arguments.prompt_tokens, steps = arguments.tokens;
  std::mt19937_64 random(seed);
  std::vector streams(arguments.streams, std::vector<int32_t>(prompt + steps));
  for (std::vector<int32_t>& tokens : streams) {
    for (int32_t& token : tokens) token = static_cast<int32_t>(random() % vocabulary);
  }
  for (int i = 0; i < arguments.streams; ++i) {
    Sequence& sequence = engine.sequence(i);
    sequence.reset();
    if (arguments.depth == 0) continue;
    engine.resize(sequence, arguments.depth);
    sequence.restore(arguments.depth, std::vector<std::byte>(engine.state_layout().recurrent_bytes));
  }
  RunMeter meter(engine);
  for (int i = 0; i < arguments.streams; ++i) {
    const BatchEntry entry{&engine.sequence(i), std::span(streams[i]).first(prompt)};
    engine.run({.path = Path::kPrompt, .entries = {&entry, 1}});
  }
  meter.end_prefill(arguments.streams * prompt);
  decode(engine, streams, prompt, arguments.pass_tokens);
  return meter.finish(arguments.streams * steps, arguments.streams * steps);
}

Measurement measure(const ModelSource& source, const EngineOptions& options, const BenchArguments& arguments) {
  const auto [engine, load_seconds] = start_engine(source, options, arguments);
  const uint64_t seed = arguments.sampling.seed.value_or(0);
  if (arguments.warm) run_once(*engine, arguments, source.config().vocabulary, ~seed);
  const RunStatistics run = run_once(*engine, arguments, source.config().vocabulary, seed);
  Json json = run_json(run);
  json.update({{"load_seconds", load_seconds}, {"device_name", engine->placement().device->info().name}});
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

int run_bench(const BenchArguments& arguments) {
  const std::unique_ptr<ModelSource> source = open_to_run(arguments);
  const int prompt = arguments.prompt_tokens;
  const int steps = arguments.tokens;
  const int pass_rows = arguments.streams * arguments.pass_tokens;
  if (arguments.pass_tokens > 1 && pass_rows > Engine::kMostCheckedRows)
    fail("--streams times --pass-tokens is {}, but a pass checks at most {} tokens", pass_rows,
         Engine::kMostCheckedRows);
  EngineOptions options = options_for(source->config(), without_automatic_drafts(arguments.engine),
                                      arguments.depth + prompt + steps, "the benchmark needs");
  options.preload = true;
  if (arguments.depth > 0) options.reserved_bytes = StateLayout(source->config()).recurrent_bytes;
  options.sequences = arguments.streams;

  Measurement result = measure(*source, options, arguments);
  const RunStatistics& run = result.run;
  const MachineLimits limits = MachineLimits::measure(*source, result.plan, options);
  add_limits(limits, result);
  // Arithmetic, not memory, bounds a prompt.
  add_phase({"prefill", run.prompt_tokens, run.prefill_seconds, run.prefill_activities, 0,
             static_cast<double>(run.prefill_disk_bytes)},
            limits, result);
  add_phase({"decode", run.decode_steps, run.decode_seconds, run.decode_activities,
             static_cast<double>(divide_up(steps, arguments.pass_tokens) *
                                 bytes_for_a_token(*source, arguments.depth + prompt + steps / 2, result.plan.kv_type)),
             static_cast<double>(run.disk_bytes - run.prefill_disk_bytes)},
            limits, result);
  arguments.json ? print_json(result.json) : print(result.text);
  return 0;
}

}  // namespace

Command bench_command() {
  const auto arguments = std::make_shared<BenchArguments>();
  Command command{"bench", "Speed on seeded random tokens", [arguments] {
                    open_given_drafter(*arguments);
                    return run_bench(*arguments);
                  }};
  add_run_parameters(command, *arguments);
  command.add(number_option("--prompt-tokens", arguments->prompt_tokens, 0, kMaxOptionTokens,
                            "Length of the prompt; the default is 1024"));
  command.add(
      number_option("--tokens", arguments->tokens, 0, kMaxOptionTokens, "Decode steps after it; the default is 128"));
  command.add(number_option("--pass-tokens", arguments->pass_tokens, 1, kMaxDraftTokens + 1,
                            "Check this many in each pass, as if they were a right draft"));
  command.add(number_option("--depth", arguments->depth, 0, kMaxOptionTokens,
                            "Start after this many positions of zeros, which cost what real ones do"));
  command.add(number_option("--streams", arguments->streams, 1, 64,
                            "Sequences that decode together, each after its own prompt"));
  command.add(flag_option("--warm", arguments->warm, "First run once untimed, with another seed, to fill the caches"));
  return command;
}

}  // namespace sluice::cli
