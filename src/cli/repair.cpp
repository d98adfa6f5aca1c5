#include "cli/repair.h"

#include "cli/drafters.h"
#include "cli/progress.h"
#include "cli/quantize_options.h"
#include "hub/client_cache.h"

namespace sluice::cli {
namespace {

constexpr std::array kWidthOptions{std::pair{"experts", &Arguments::expert_bits},
                                   std::pair{"dense", &Arguments::dense_bits},
                                   std::pair{"embeddings", &Arguments::embedding_bits}};

FoundModel find_source(const Folder& folder, const Manifest& manifest, const std::vector<Damage>& damage,
                       const std::optional<std::string>& source) {
  uint64_t damaged_bytes = 0;
  for (const Damage& found : damage) damaged_bytes += found.part ? manifest.parts[*found.part].bytes : 0;
  const DownloadOptions options{.exact_reads = damaged_bytes <= total_bytes(manifest.parts) / 10};
  if (source) return find_source_model(*source, manifest.provenance, options);

  const Provenance& from = manifest.provenance;
  std::optional<HubName> name = HubName::parse(from.repository + "@" + from.commit);
  if (!name)
    fail("{} was not pulled from a hub; to repair it, name what it was packed from with --source", folder.describe());
  if (hub_is_offline() && !find_snapshot(*name)) {
    fail("repairing {} needs {} from the hub; unset HF_HUB_OFFLINE", folder.describe(), from.repository);
  }
  name->file = from.file;
  return find_original(*name, options);
}

}  // namespace

std::map<std::string, std::string> recorded_options(const Arguments& arguments) {
  std::map<std::string, std::string> options;
  for (const auto& [name, bits] : kWidthOptions) {
    if (arguments.*bits) options[name] = std::to_string(*(arguments.*bits));
  }
  return options;
}

Arguments restore_options(const std::map<std::string, std::string>& recorded) {
  Arguments arguments;
  for (const auto& [name, bits] : kWidthOptions) {
    const auto found = recorded.find(name);
    if (found == recorded.end()) continue;
    const std::string& text = found->second;
    if (text.size() != 1 || text.find_first_of("234568") != 0) fail("the manifest records --{} {:.20}", name, text);
    arguments.*bits = text[0] - '0';
  }
  return arguments;
}

std::vector<Folder> packed_folders(const Folder& model) {
  if (model.list(kDrafterFolder).empty()) return {model};
  return {model, Folder(model.path() / kDrafterFolder)};
}

bool was_calibrated(const Manifest& manifest) { return manifest.recipe.find("calibration") != std::string::npos; }

std::string describe_damage(const Folder& folder, const Manifest& manifest, const Damage& damage) {
  const std::string part = damage.part ? ": " + manifest.parts[*damage.part].name() : "";
  return fmt::format("{}{} {}", folder.describe(damage.file), part, damage.problem);
}

uint64_t repair_model(const Folder& folder, const Manifest& manifest, const std::vector<Damage>& damage,
                      const Arguments& arguments) {
  const std::vector<Damage> left = repair_manifest(folder, damage);
  if (left.empty()) return 0;
  Arguments as_packed = restore_options(manifest.provenance.options);
  if (was_calibrated(manifest)) {
    if (!arguments.calibration_file) {
      fail("{} was packed with --calibration; to repair it, name the same text again", folder.describe());
    }
    as_packed.calibration_file = arguments.calibration_file;
    as_packed.engine = arguments.engine;
  }
  const FoundModel found = find_source(folder, manifest, left, arguments.source);
  if (found.remote) found.remote->check_cached_files(show_progress("checking the cache"));
  std::unique_ptr<ModelSource> original = open_model(found);
  const bool is_drafter = std::ranges::count(manifest.parts, "fc", &PackedPart::tensor) > 0;
  if (is_drafter) as_packed.embedding_bits.reset();
  original = apply_quantize_options(is_drafter ? drafter_in(std::move(original)) : std::move(original), as_packed);
  if (original->recipe() != manifest.recipe) {
    fail("cannot repair {}: it was converted as '{}', but would now be as '{}'; pack or pull it anew",
         folder.describe(), manifest.recipe, original->recipe());
  }
  repair_packed(*original, folder.path(), manifest, left, {.progress = show_progress("repairing")});
  return found.remote ? found.remote->totals().downloaded_bytes : 0;
}

}  // namespace sluice::cli
