#include "cli/commands.h"

#include <cstdio>

#include "base/os/system.h"
#include "cli/parser.h"
#include "cli/welcome.h"
#include "terminal/output.h"

namespace sluice::cli {
namespace {

// The names that Ollama has for it.
Command alias_of(Command command, std::string name) {
  command.help = "The same as " + std::exchange(command.name, std::move(name));
  return command;
}

}  // namespace

std::vector<Command> all_commands() {
  return {run_command(),
          chat_command(),
          generate_command(),
          serve_command(),
          launch_command(),
          ps_command(),
          stop_command(),
          score_command(),
          bench_command(),
          pack_command(),
          pull_command(),
          list_command(),
          remove_command(),
          verify_command(),
          cache_command(),
          info_command(),
          devices_command(),
          doctor_command(),
          tokenize_command(),
          manual_command(),
          completions_command(),
          alias_of(list_command(), "ls"),
          alias_of(remove_command(), "rm"),
          alias_of(info_command(), "show")};
}

int run_program(int argc, const char* const* argv) {
  try {
    keep_heap_tight();
    if (argc == 1 && is_first_run()) return welcome();
    const std::vector<Command> commands = all_commands();
    const auto [command, status, given] = parse_command_line(argc, argv, commands);
    if (!command) return status;
    if (command->prepare) command->prepare(*command, given);
    return command->run();
  } catch (const UsageError& error) {
    warn(error.what());
    return kExitUsage;
  } catch (const std::bad_alloc&) {
    std::fputs("sluice: the system is out of memory; pass a smaller --memory\n", stderr);
  } catch (const std::exception& error) {
    warn(error.what());
  }
  return kExitFailure;
}

}  // namespace sluice::cli
