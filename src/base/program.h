#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace sluice {

// A variable without a value is removed.
using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;

bool is_on_path(const std::string& program);

// Turns this process into the program that `command` starts with, which so gets its terminal, signals and status.
[[noreturn]] void become(const std::vector<std::string>& command, const EnvironmentChanges& changes);

}  // namespace sluice
