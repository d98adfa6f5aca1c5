#include "base/os/spawn.h"

#include <fcntl.h>
#include <spawn.h>

#include <array>
#include <csignal>

#include "base/error.h"
#include "base/os/program.h"

namespace sluice {

int spawn(const std::vector<std::string>& command, char* const* variables, const SpawnSettings& settings) {
  const std::array streams{settings.input, settings.output, settings.errors};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  // The copies come first: if this program was started with a stream closed, a descriptor may have that number.
  for (int number = 0; number < std::ssize(streams); ++number) {
    if (streams[number]) posix_spawn_file_actions_adddup2(&files, streams[number]->get(), number);
  }
  for (int number = 0; number < std::ssize(streams); ++number) {
    if (!streams[number]) posix_spawn_file_actions_addopen(&files, number, "/dev/null", O_RDWR, 0);
  }

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (settings.is_detached) {
    sigset_t signals;
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  }

  pid_t child = 0;
  const int error =
      posix_spawn(&child, command[0].c_str(), &files, &attributes, pointers_to(command).data(), variables);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) fail("cannot start {}: {}", command[0], std::generic_category().message(error));
  return child;
}

}  // namespace sluice
