#include "base/os/system.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "base/os/os.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

size_t available_memory_bytes() { return os().memory_facts().available_bytes; }

int usable_cores() { return os().usable_cores(); }

size_t resident_bytes() { return os().resident_bytes(); }

size_t peak_resident_bytes() { return os().peak_resident_bytes(); }

void release_free_memory() { os().release_free_heap(); }

void keep_heap_tight() { os().keep_heap_tight(); }

void catch_interrupt() {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

bool was_interrupted() { return interrupted; }

fs::path bundled_folder(const std::string& name) {
  // Beside a build's program, and one or two folders up from bin, lib or lib/ARCHITECTURE.
  const fs::path file = os().own_file();
  fs::path prefix = file;
  for (int up = 0; up < 3; ++up) {
    prefix = prefix.parent_path();
    fs::path folder = prefix / "share/sluice" / name;
    if (std::error_code missing; fs::is_directory(folder, missing)) return folder;
  }
  fail("share/sluice/{} is missing near {}; `make` and `cmake --install` put it there", name, file.string());
}

std::FILE* open_temporary_file() {
  const std::string folder = environment("TMPDIR");
  std::string name = (folder.empty() ? "/var/tmp" : folder) + "/sluice-XXXXXX";
  const int file = mkstemp(name.data());
  if (file < 0) return nullptr;
  unlink(name.c_str());
  return fdopen(file, "w+");
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets variables.
  return value ? value : "";
}

bool standard_input_is_terminal() { return isatty(STDIN_FILENO) != 0; }

bool standard_error_is_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace sluice
