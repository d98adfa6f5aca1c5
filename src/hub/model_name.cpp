#include "hub/model_name.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "base/error.h"
#include "base/system.h"
#include "base/text_file.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

struct HubName {
  std::string owner;
  std::string repo;
  std::string revision = "main";
};

bool is_name_part(const std::string& part) {
  return !part.empty() && part[0] != '.' && part.find("..") == std::string::npos &&
         std::ranges::all_of(part, [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '_' || c == '.'; });
}

std::optional<HubName> parse_hub_name(const std::string& name) {
  const size_t slash = name.find('/');
  const size_t at = name.find('@');
  if (slash == std::string::npos || at < slash) return std::nullopt;
  HubName parts{name.substr(0, slash), name.substr(slash + 1, at - slash - 1)};
  if (at != std::string::npos) parts.revision = name.substr(at + 1);
  const fs::path revision = parts.revision;
  const bool valid =
      is_name_part(parts.owner) && is_name_part(parts.repo) && !revision.empty() &&
      std::all_of(revision.begin(), revision.end(), [](const fs::path& part) { return is_name_part(part); });
  return valid ? std::optional(parts) : std::nullopt;
}

fs::path hub_cache() {
  if (const std::string cache = environment("HF_HUB_CACHE"); !cache.empty()) return cache;
  if (const std::string home = environment("HF_HOME"); !home.empty()) return fs::path(home) / "hub";
  const std::string caches = environment("XDG_CACHE_HOME");
  return (caches.empty() ? fs::path(environment("HOME")) / ".cache" : fs::path(caches)) / "huggingface/hub";
}

fs::path find_in_hub_cache(const std::string& name, const HubName& parts) {
  const fs::path repo = hub_cache() / fmt::format("models--{}--{}", parts.owner, parts.repo);
  std::string commit = parts.revision;
  if (fs::is_regular_file(repo / "refs" / commit)) commit = read_text_file(repo / "refs" / commit);
  std::erase_if(commit, [](unsigned char c) { return std::isspace(c); });
  if (fs::is_directory(repo / "snapshots" / commit)) return repo / "snapshots" / commit;
  fail("{} is neither a folder nor in the Hugging Face cache at {}; to download it, run `hf download {}/{}{}`", name,
       hub_cache().string(), parts.owner, parts.repo, parts.revision == "main" ? "" : " --revision " + parts.revision);
}

fs::path find_demo() {
  fs::path beside = executable_path().parent_path() / "share/sluice/demo";
  if (!fs::is_directory(beside)) fail("the demo model is missing from {}; `make` puts it there", beside.string());
  return beside;
}

}  // namespace

ModelLocation find_model(const std::string& name) {
  if (name == "demo") return ModelLocation::on_disk(find_demo());
  if (fs::exists(name)) return ModelLocation::on_disk(name);
  if (const std::optional<HubName> parts = parse_hub_name(name))
    return ModelLocation::on_disk(find_in_hub_cache(name, *parts));
  fail("there is no model at {}; name a folder, a Hugging Face repository or `demo`", name);
}

}  // namespace sluice
