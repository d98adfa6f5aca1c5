#include <optional>

#include "base/error.h"
#include "cli/report.h"
#include "hub/model_name.h"
#include "text/tokenizer.h"

namespace sluice::cli {

int run_info(const Arguments& arguments) {
  const std::filesystem::path folder = find_model(arguments.model);
  const ModelConfig config = read_model_config(folder);
  Json json = geometry_json(config);
  std::string text = describe_geometry(config);
  if (holds_weights(folder)) {
    const std::unique_ptr<ModelSource> source = open_model(folder);
    // The tokenizer counts against the budget, so the plan is only right with it loaded.
    std::optional<Tokenizer> tokenizer;
    if (std::filesystem::exists(folder / "tokenizer.json")) tokenizer = Tokenizer::load(folder / "tokenizer.json");
    const Placement placement = Placement::choose(*source, arguments.engine);
    json.update(weights_json(*source));
    json["plan"] = placement_json(placement, *source);
    text += describe_weights(*source) + describe_placement(placement) +
            fmt::format("minimum  --memory {}{}\n", size_argument(placement.plan.host.minimum_bytes),
                        placement.plan.gpu ? " --gpu-memory " + size_argument(placement.plan.gpu->minimum_bytes) : "");
  } else {
    text += "weights  none in this folder\n";
  }
  arguments.json ? print_json(json) : print(text);
  return 0;
}

}  // namespace sluice::cli
