#include "hub/client_cache.h"

#include "base/file.h"
#include "base/text_file.h"
#include "hub/ascii.h"
#include "hub/file_hash.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

fs::path repository_folder(const HubName& name) {
  return hub_cache_folder() / fmt::format("models--{}--{}", name.owner, name.repo);
}

}  // namespace

std::optional<fs::path> find_snapshot(const HubName& name) {
  const fs::path repository = repository_folder(name);
  const fs::path ref = repository / "refs" / name.revision;
  std::error_code ignored;
  const std::string commit = fs::is_regular_file(ref, ignored) ? trimmed(read_text_file(ref)) : name.revision;
  const fs::path snapshot = repository / "snapshots" / commit;
  return stays_inside(commit) && fs::is_directory(snapshot, ignored) ? std::optional(snapshot) : std::nullopt;
}

std::optional<fs::path> find_cached_file(const HubName& name, const std::string& commit, const HubFile& file) {
  const fs::path repository = repository_folder(name);
  for (const fs::path& path : {repository / "snapshots" / commit / file.name, repository / "blobs" / file.hash}) {
    if (std::error_code missing; fs::file_size(path, missing) == file.bytes) return path;
  }
  return std::nullopt;
}

int check_snapshot_hashes(const Folder& folder) {
  int checked = 0;
  for (const std::string& name : folder.list()) {
    std::error_code not_a_link;
    const std::string hash = fs::read_symlink(folder.path() / name, not_a_link).filename();
    if (!is_hex(hash, 40) && !is_hex(hash, 64)) continue;
    const std::shared_ptr<const ByteSource> bytes = folder.open(name);
    const HubFile file{name, bytes->size(), hash};
    std::atomic<int64_t> no_waiting = 0;
    FileHash(file, bytes->name(), no_waiting).add_whole(*bytes);
    ++checked;
  }
  return checked;
}

}  // namespace sluice
