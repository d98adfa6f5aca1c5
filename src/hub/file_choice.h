#pragma once

#include <vector>

#include "hub/hub_name.h"

namespace sluice {

// The one of `files` that `name.file` means, in any letter case: the whole name, else an ending such as "Q4_K_M",
// else any part. Fails, listing them, if several fit equally well.
std::optional<std::string> choose_file(const std::vector<std::string>& files, const HubName& name);

// For an error: "  owner/repo:file" on a line each.
std::string list_choices(const std::vector<std::string>& files, HubName name);

}  // namespace sluice
