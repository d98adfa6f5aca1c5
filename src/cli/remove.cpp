#include "cli/report.h"
#include "hub/store.h"

namespace sluice::cli {

int run_remove(const Arguments& arguments) {
  const std::optional<HubName> name = HubName::parse(arguments.model);
  const std::optional<StoredModel> model = name ? find_model_to_remove(*name) : std::nullopt;
  if (!model)
    fail("{} is not a stored model{}; `sluice list` names those", arguments.model,
         name ? mention_stored_variants(*name) : "");
  const uint64_t bytes = remove_stored_model(*model);
  if (arguments.json) {
    print_json({{"name", model->name.text()}, {"bytes", bytes}});
  } else {
    print(fmt::format("removed {}, which frees {}\n", model->name.text(), describe_size(bytes)));
  }
  return 0;
}

}  // namespace sluice::cli
