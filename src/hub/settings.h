#pragma once

#include <filesystem>
#include <string>

namespace sluice {

// How to reach the hub, from the variables that its own client reads.
struct HubSettings {
  std::string endpoint;  // Without a slash at the end.
  std::string token;
  int stall_seconds;
  int retries;  // In a row, without a byte gained.

  static HubSettings from_environment();
};

bool hub_is_offline();
std::filesystem::path hub_cache_folder();
std::filesystem::path sluice_home();

}  // namespace sluice
