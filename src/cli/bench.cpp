#include <random>

#include "cli/pull.h"
#include "cli/report.h"
#include "cli/start.h"

namespace sluice::cli {

int run_bench(const Arguments& arguments) {
  const std::unique_ptr<ModelSource> source = open_model(obtain_model(arguments.model, arguments.engine));
  const int steps = arguments.tokens.value_or(128);
  EngineOptions options =
      options_for(source->config(), arguments.engine, arguments.prompt_tokens + steps, "the benchmark needs");
  options.preload = true;
  std::mt19937_64 random(arguments.sampling.seed.value_or(0));
  std::vector<int32_t> tokens(arguments.prompt_tokens + steps);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % source->config().vocabulary);

  const auto [engine, load_seconds] = start_engine(*source, options);
  BatchEntry entry{&engine->sequence(), std::span(tokens).first(arguments.prompt_tokens)};
  RunMeter meter(*engine);
  engine->run({.path = Path::kPrompt, .entries = {&entry, 1}});
  meter.end_prefill(arguments.prompt_tokens);
  for (const int32_t& token : std::span(tokens).last(steps)) {
    entry.tokens = {&token, 1};
    engine->step({.path = Path::kDecode, .entries = {&entry, 1}});
  }
  const RunStatistics run = meter.finish(steps, steps);

  if (arguments.json) {
    Json json = run_json(run);
    json.update({{"load_seconds", load_seconds}, {"device_name", engine->placement().backend->device().name}});
    print_json(json);
  } else {
    print(describe_run(run));
  }
  return 0;
}

}  // namespace sluice::cli
