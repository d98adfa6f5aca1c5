#include "cli/commands.h"

#include <cstdio>

#include "base/os/system.h"
#include "cli/parser.h"
#include "terminal/output.h"

namespace sluice::cli {

std::vector<Command> all_commands() {
  return {chat_command(),   generate_command(),   serve_command(), launch_command(),  score_command(),
          bench_command(),  pack_command(),       pull_command(),  list_command(),    remove_command(),
          verify_command(), cache_command(),      info_command(),  devices_command(), tokenize_command(),
          manual_command(), completions_command()};
}

int run_program(int argc, const char* const* argv) {
  try {
    keep_heap_tight();
    const std::vector<Command> commands = all_commands();
    const Parsed parsed = parse_command_line(argc, argv, commands);
    return parsed.command ? parsed.command->run() : parsed.status;
  } catch (const std::bad_alloc&) {
    std::fputs("sluice: the system is out of memory; pass a smaller --memory\n", stderr);
  } catch (const std::exception& error) {
    warn(error.what());
  }
  return kExitFailure;
}

}  // namespace sluice::cli
