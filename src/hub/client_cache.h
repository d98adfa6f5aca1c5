#pragma once

// The cache of the hub's own client, which is only ever read.

#include <filesystem>
#include <optional>

#include "base/file_set.h"
#include "hub/listing.h"

namespace sluice {

// Its folder is named after the commit. It may hold only some of the repository's files.
std::optional<std::filesystem::path> find_snapshot(const HubName& name);

std::optional<std::filesystem::path> find_cached_file(const HubName& name, const std::string& commit,
                                                      const HubFile& file);

// A snapshot's files are links to blobs that are named after their hashes. Throws if one differs, and returns
// how many there were.
int check_snapshot_hashes(const Folder& folder);

}  // namespace sluice
