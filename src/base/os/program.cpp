#include "base/os/program.h"

#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <sstream>

#include "base/error.h"
#include "base/io/descriptor.h"
#include "base/os/os.h"
#include "base/os/system.h"

extern char** environ;  // POSIX puts it in no header.

namespace sluice {

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::filesystem::path find_on_path(const std::string& program) {
  std::istringstream folders(environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path path = std::filesystem::path(folder) / program;
    std::error_code unreadable;
    if (std::filesystem::is_regular_file(path, unreadable) && access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

std::filesystem::path bundled_program(const std::string& name) {
  // Beside a build's program, and one or two folders up from bin, lib, lib/ARCHITECTURE or libexec/sluice.
  std::filesystem::path prefix = os().own_file();
  for (int up = 0; up < 3 && prefix.is_absolute(); ++up) {
    prefix = prefix.parent_path();
    std::filesystem::path path = prefix / "libexec/sluice" / name;
    if (std::error_code missing; std::filesystem::is_regular_file(path, missing)) return path;
  }
  return {};
}

char* const* inherited_environment() { return environ; }

void* find_in_library(const char* library, const char* function) {
  void* loaded = dlopen(library, RTLD_NOW);
  return loaded ? dlsym(loaded, function) : nullptr;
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
  std::vector<char*> pointers = pointers_to(variables);
  char** const own = std::exchange(environ, pointers.data());
  execvp(command[0].c_str(), pointers_to(command).data());
  environ = own;
  fail("cannot start {}: {}", command[0], last_system_error());
}

}  // namespace sluice
