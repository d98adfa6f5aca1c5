#pragma once

#include <vector>

#include "cli/command.h"

namespace sluice::cli {

constexpr const char* kProgramHelp = "Runs large Qwen mixture-of-experts models in a few GB of memory.";

// In the order of the help.
std::vector<Command> all_commands();

// The whole program. Returns its exit status.
int run_program(int argc, const char* const* argv);

Command run_command();
Command chat_command();
Command generate_command();
Command serve_command();
Command launch_command();
Command ps_command();
Command stop_command();
Command score_command();
Command bench_command();
Command pack_command();
Command pull_command();
Command list_command();
Command remove_command();
Command verify_command();
Command cache_command();
Command info_command();
Command devices_command();
Command doctor_command();
Command tokenize_command();
Command manual_command();
Command completions_command();

}  // namespace sluice::cli
