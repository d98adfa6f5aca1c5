#include <fmt/format.h>

#include "cli/background.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "store/stored_models.h"

namespace sluice::cli {
namespace {

struct RemoveArguments {
  std::string model;
  bool json = false;
};

int run_remove(const RemoveArguments& arguments) {
  const StoredModel model = find_model_to_remove(arguments.model);
  // A loaded model would keep its disk space, and write its states again.
  unload_from_background(model.name.text());
  const uint64_t bytes = remove_stored_model(model);
  if (arguments.json) {
    print_json({{"name", model.name.text()}, {"bytes", bytes}});
  } else {
    print(fmt::format("removed {}, which frees {}\n", model.name.text(), describe_size(bytes)));
  }
  return 0;
}

}  // namespace

Command remove_command() {
  const auto arguments = std::make_shared<RemoveArguments>();
  Command command{"remove", "Delete a stored model with its saved states, or an unfinished pull",
                  [arguments] { return run_remove(*arguments); }};
  command.add_operand("NAME", arguments->model, "As `sluice list` shows it");
  command.add_json(arguments->json);
  return command;
}

}  // namespace sluice::cli
