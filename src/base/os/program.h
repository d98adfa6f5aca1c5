#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace sluice {

// A variable without a value is removed.
using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;

// Empty if there is no such program.
std::filesystem::path find_on_path(const std::string& program);
inline bool is_on_path(const std::string& program) { return !find_on_path(program).empty(); }

// libexec/sluice/NAME, of the build or the installation that this program or library belongs to. Empty if it is
// missing.
std::filesystem::path bundled_program(const std::string& name);

// As exec takes its arguments and variables, with a null at the end.
std::vector<char*> pointers_to(const std::vector<std::string>& texts);

// For a program that this one starts.
char* const* inherited_environment();

// Loads the shared library for the rest of the process. Null if it, or the function, is missing.
void* find_in_library(const char* library, const char* function);

// Turns this process into the program that `command` starts with, which so gets its terminal, signals and status.
[[noreturn]] void become(const std::vector<std::string>& command, const EnvironmentChanges& changes);

}  // namespace sluice
