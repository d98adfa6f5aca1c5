#include "base/os/shell_command.h"

#include <poll.h>
#include <sys/wait.h>

#include <csignal>
#include <optional>

#include "base/io/pipe.h"
#include "base/os/program.h"
#include "base/os/spawn.h"
#include "base/stopwatch.h"

namespace sluice {
namespace {

constexpr int kPollMilliseconds = 20;
constexpr double kGraceSeconds = 1;
constexpr size_t kLargestPipeBytes = size_t{1} << 20;

pid_t spawn_shell(const std::string& command, const Descriptor& output) {
  const char* shell = access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
  // At the terminal, the command could draw or type an answer.
  return spawn({shell, "-c", "--", command}, inherited_environment(),
               {.output = &output, .errors = &output, .is_detached = true});
}

// Leaves the child unreaped, so that its id still names its group.
bool has_ended(pid_t child) {
  siginfo_t info{};
  return waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

}  // namespace

CommandEnd run_shell_command(const std::string& command, FunctionRef<void(std::string_view)> on_output,
                             FunctionRef<bool()> should_stop) {
  // The writing end stays open here too: the shell's end counts, not the pipe's, which a background job may hold.
  const auto [reader, writer] = Pipe::open();
  const pid_t child = spawn_shell(command, writer);

  // One read empties the pipe.
  std::string piece(kLargestPipeBytes, '\0');
  std::optional<Stopwatch> since_stop;
  for (bool ended = false; !ended;) {
    ended = has_ended(child) || (since_stop && since_stop->seconds() > kGraceSeconds);
    if (pollfd wait{reader.get(), POLLIN, 0}; poll(&wait, 1, ended ? 0 : kPollMilliseconds) > 0) {
      const ssize_t count = read(reader.get(), piece.data(), piece.size());
      if (count > 0) on_output(std::string_view(piece).substr(0, count));
    }
    if (!ended && !since_stop && should_stop()) {
      kill(-child, SIGINT);
      since_stop.emplace();
    }
  }
  if (since_stop) kill(-child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), since_stop.has_value()};
}

}  // namespace sluice
