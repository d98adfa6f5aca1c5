#include <optional>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/start.h"
#include "families/model_config.h"
#include "formats/layout/model_texts.h"
#include "service/encoder_service.h"
#include "service/model_facts.h"
#include "store/drafters.h"
#include "store/model_name.h"
#include "text/tokenizer.h"

namespace sluice::cli {
namespace {

// Both write the plan as JSON too.
std::string plan_for_decoder(const ModelSource& source, const EngineOptions& options, Json& json) {
  const Placement placement = Placement::choose(source, options);
  json = placement_json(placement, source);
  return describe_placement(placement) +
         fmt::format("minimum  --memory {}{}\n", size_argument(placement.plan.host.minimum_bytes),
                     placement.plan.gpu ? " --gpu-memory " + size_argument(placement.plan.gpu->minimum_bytes) : "");
}

std::string plan_for_encoder(const ModelSource& source, const EngineOptions& options, Json& json) {
  const EncoderPlan plan = plan_encoder(source, options);
  json = {{"device", kCpuBackend}, {"minimum_memory_bytes", plan.minimum_bytes}, {"context", plan.context}};
  return fmt::format("device   CPU\ncontext  {} tokens\nminimum  --memory {}\n", plan.context,
                     size_argument(plan.minimum_bytes));
}

int run_info(RunArguments& arguments) {
  // Like the model, a drafter is not downloaded for this.
  if (arguments.drafter)
    arguments.engine.given_drafter = drafter_to_run(open_model(find_model(*arguments.drafter)), arguments.engine);
  const ModelLocation location = find_model(arguments.model);
  const std::unique_ptr<ModelSource> source = holds_weights(location) ? open_model(location) : nullptr;
  const bool can_run = source && source->config().role == ModelRole::kModel;
  if (can_run) adjust_model(*source, arguments.engine);
  const ModelConfig config = source ? source->config() : read_model_config(*location.files);
  Json json = geometry_json(config);
  std::string text = describe_geometry(config);
  if (can_run) {
    // The tokenizer counts against the budget, so the plan is only right with it loaded.
    std::optional<Tokenizer> tokenizer;
    if (ModelTexts(source->files()).has_tokenizer()) tokenizer = Tokenizer::load(source->files());
    json.update(weights_json(*source));
    text += describe_weights(*source);
    if (config.retrieval) {
      json["task"] = config.retrieval->reranks ? "rerank" : "embed";
      text += report_line("task", describe_retrieval(config));
    }
    text += config.encoder ? plan_for_encoder(*source, arguments.engine, json["plan"])
                           : plan_for_decoder(*source, arguments.engine, json["plan"]);
  } else if (source) {
    json.update(weights_json(*source));
    text += describe_weights(*source) + "drafter  for --draft; it cannot run alone\n";
  } else {
    text += "weights  none in this folder\n";
  }
  arguments.json ? print_json(json) : print(text);
  return 0;
}

}  // namespace

Command info_command() {
  const auto arguments = std::make_shared<RunArguments>();
  Command command{"info", "Geometry, quantisation and the memory plan for this machine",
                  [arguments] { return run_info(*arguments); }};
  command.add(text_option("MODEL", arguments->model, "TEXT", kModelHelp));
  command.add_json(arguments->json);
  command.add(engine_options(*arguments));
  use_config(command, *arguments);
  return command;
}

}  // namespace sluice::cli
