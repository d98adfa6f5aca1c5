#include "cli/progress.h"
#include "cli/repair.h"
#include "cli/report.h"
#include "cli/source_errors.h"
#include "hub/listed_hashes.h"

namespace sluice::cli {
namespace {

constexpr size_t kMaxLines = 20;

struct Report {
  Json json;
  std::string text;
};

std::string count_faults(size_t count) { return count > 1 ? fmt::format(" (the first of {} faults)", count) : ""; }

Json damage_json(const Manifest& manifest, const std::vector<Damage>& damage) {
  Json list = Json::array();
  for (const Damage& found : damage) {
    list.push_back({{"file", found.file}, {"problem", found.problem}});
    if (found.part) list.back()["tensor"] = manifest.parts[*found.part].name();
  }
  return list;
}

Report verify_packed(const Folder& folder, const Arguments& arguments) {
  const Manifest manifest = read_surviving_manifest(folder);
  const std::vector<Damage> damage = find_damage(folder, manifest, show_progress("verifying"));
  const size_t checksums = manifest.parts.size() + manifest.companions.size();
  Json json{{"intact", damage.empty() || arguments.repair},
            {"checksums", checksums},
            {"damage", damage_json(manifest, damage)}};
  if (damage.empty()) {
    return {json, fmt::format("{} is intact: {} checksums match, over {}\n", arguments.model, checksums,
                              describe_size(total_bytes(manifest.parts)))};
  }
  if (damage.size() > 1 || arguments.repair) {
    for (const Damage& found : std::span(damage).first(std::min(damage.size(), kMaxLines))) {
      fmt::print(stderr, "{}\n", describe_damage(folder, manifest, found));
    }
  }
  if (!arguments.repair) {
    const bool only_manifest = damage.back().file == kManifestFile || damage.back().file == kSpareManifestFile;
    const bool needs_source = manifest.provenance.commit.empty() && !only_manifest;
    if (arguments.json) print_json(json);
    fail("{}{}; `sluice verify {} --repair{}` mends it", describe_damage(folder, manifest, damage[0]),
         count_faults(damage.size()), arguments.model, needs_source ? " --source SOURCE" : "");
  }
  const uint64_t downloaded = repair_model(folder, manifest, damage, arguments);
  json["downloaded_bytes"] = downloaded;
  return {json, fmt::format("repaired {}{}\n", arguments.model,
                            downloaded > 0 ? "; downloaded " + describe_size(downloaded) : "")};
}

Report verify_checkpoint(const FoundModel& found, const Arguments& arguments) {
  open_model(found);
  if (arguments.repair) fail("{} is not a packed model, and only those can be repaired", arguments.model);
  const std::vector<HubFile> files = found.hashed_files();
  if (files.empty() && !arguments.source) {
    fail("{} has no checksums to verify; packed models and the Hugging Face cache have them", arguments.model);
  }
  if (files.empty()) return {{{"checksums", 0}}};
  Json json{{"intact", true}, {"checksums", files.size()}, {"damage", Json::array()}};
  const std::vector<HashMismatch> mismatches = find_mismatches(found.folder(), files, show_progress("verifying"));
  if (mismatches.empty()) {
    return {json, fmt::format("{} is intact: {} files match their hashes\n", arguments.model, files.size())};
  }
  json["intact"] = false;
  for (const auto& [file, problem] : mismatches) {
    json["damage"].push_back({{"file", file}, {"problem", problem}});
    if (mismatches.size() > 1) fmt::print(stderr, "{} {}\n", found.files->describe(file), problem);
  }
  if (arguments.json) print_json(json);
  fail("{} {}{}; download it again", found.files->describe(mismatches[0].file), mismatches[0].problem,
       count_faults(mismatches.size()));
}

}  // namespace

int run_verify(const Arguments& arguments) {
  const FoundModel found = find_local_model(arguments.model);
  const FileSet& files = *found.files;
  const bool is_packed = found.entry.empty() && (files.contains(kManifestFile) || files.contains(kSpareManifestFile) ||
                                                 files.contains(kDenseFile));
  Report report = is_packed ? verify_packed(found.folder(), arguments) : verify_checkpoint(found, arguments);
  if (is_packed) open_model(found);
  if (arguments.source && !arguments.repair) {
    const Json groups = compare_with_source(*open_model(found), *open_model(find_source_model(*arguments.source)));
    report.json["source_errors"] = groups;
    report.text += describe_source_errors(groups);
  }
  arguments.json ? print_json(report.json) : print(report.text);
  return 0;
}

}  // namespace sluice::cli
