#include "cli/report.h"
#include "formats/packed_manifest.h"
#include "hub/store.h"

namespace sluice::cli {
namespace {

struct Row {
  std::string name;
  std::string state;
  uint64_t bytes;
  std::string commit;
  std::string recipe;
};

Row describe(const StoredModel& model) {
  if (!model.complete)
    return {model.name.text(), "incomplete", allocated_bytes(PendingFolder::hidden_path(model.path))};
  Row row{model.name.text(), "ready", allocated_bytes(model.path)};
  try {
    const Manifest manifest = read_manifest(Folder(model.path));
    row.commit = manifest.provenance.commit;
    row.recipe = manifest.recipe;
  } catch (const Error&) {
    row.state = "damaged";
  }
  return row;
}

}  // namespace

int run_list(const Arguments& arguments) {
  const std::vector<StoredModel> models = list_stored_models();
  size_t width = 0;
  for (const StoredModel& model : models) width = std::max(width, model.name.text().size());
  Json rows = Json::array();
  std::string text;
  for (const StoredModel& model : models) {
    const Row row = describe(model);
    rows.push_back({{"name", row.name},
                    {"state", row.state},
                    {"bytes", row.bytes},
                    {"commit", row.commit},
                    {"recipe", row.recipe},
                    {"path", model.path.string()}});
    text += fmt::format("{:<{}}  {:>10}  {:<10.10}  {}{}\n", row.name, width, describe_size(row.bytes), row.commit,
                        row.state, row.recipe.empty() ? "" : "; " + row.recipe);
  }
  arguments.json ? print_json({{"models", rows}}) : print(text);
  if (models.empty() && !arguments.json)
    fmt::print(stderr, "No model is stored; `sluice pull --help` suggests some.\n");
  return 0;
}

}  // namespace sluice::cli
