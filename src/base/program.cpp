#include "base/program.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "base/error.h"
#include "base/system.h"

namespace sluice {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

bool is_on_path(const std::string& program) {
  std::istringstream folders(environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path path = std::filesystem::path(folder) / program;
    std::error_code unreadable;
    if (std::filesystem::is_regular_file(path, unreadable) && access(path.c_str(), X_OK) == 0) return true;
  }
  return false;
}

void become(const std::vector<std::string>& command, const EnvironmentChanges& changes) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry; ++entry) {
    if (!changes.contains(std::string(*entry, std::strcspn(*entry, "=")))) variables.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) {
    if (value) variables.push_back(name + "=" + *value);
  }
  std::signal(SIGPIPE, SIG_DFL);  // An ignored signal would stay ignored.
  execvpe(command[0].c_str(), pointers_to(command).data(), pointers_to(variables).data());
  fail("cannot start {}: {}", command[0], std::strerror(errno));
}

}  // namespace sluice
