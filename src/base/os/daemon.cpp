#include "base/os/daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <mutex>

#include "base/error.h"
#include "base/io/descriptor.h"
#include "base/os/os.h"
#include "base/os/program.h"
#include "base/os/spawn.h"

namespace sluice {

int start_daemon(const std::vector<std::string>& arguments, const std::vector<std::string>& variables,
                 const std::filesystem::path& log) {
  std::vector<std::string> words{os().own_file()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  // Of two variables with one name, the first counts.
  std::vector<std::string> all_variables = variables;
  for (char* const* entry = inherited_environment(); *entry; ++entry) all_variables.emplace_back(*entry);

  const Descriptor file(open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600));
  if (!file) fail("cannot write {}: {}", log.string(), last_system_error());
  return spawn(words, pointers_to(all_variables).data(), {.output = &file, .errors = &file, .is_detached = true});
}

bool has_daemon_ended(int process) { return waitpid(process, nullptr, WNOHANG) != 0; }

void close_inherited_descriptors() {
  constexpr int kBeyondShells = 1024;
  for (int number = STDERR_FILENO + 1; number < kBeyondShells; ++number) {
    if (const int flags = fcntl(number, F_GETFD); flags >= 0 && !(flags & FD_CLOEXEC)) close(number);
  }
}

void ask_to_end(int process) {
  if (process <= 1 || kill(process, SIGTERM) != 0) fail("cannot end the process {}: {}", process, last_system_error());
}

void write_unless_full(std::string_view line) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (pollfd log{STDERR_FILENO, POLLOUT, 0}; poll(&log, 1, 0) > 0 && log.revents == POLLOUT) {
    [[maybe_unused]] const ssize_t may_be_lost = write(STDERR_FILENO, line.data(), line.size());
  }
}

}  // namespace sluice
