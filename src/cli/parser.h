#pragma once

#include <span>

#include "cli/command.h"

namespace sluice::cli {

struct Parsed {
  const Command* command = nullptr;  // Null if help, the version or a usage error has been printed.
  int status = 0;                    // Of the program, in that case.
  Given given;
};

// Sets the parameters of the command that the words name.
Parsed parse_command_line(int argc, const char* const* argv, std::span<const Command> commands);

}  // namespace sluice::cli
