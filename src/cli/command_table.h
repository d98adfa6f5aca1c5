#pragma once

// The commands and their options as plain data, read from the parser itself.

#include <string>
#include <vector>

#include "base/function_ref.h"

namespace CLI {
class App;
}

namespace sluice::cli {

struct OptionEntry {
  std::string name;   // Such as "--memory", or "MODEL" for an operand.
  std::string value;  // Such as "SIZE". Empty for a flag.
  std::string help;
  std::vector<std::string> choices;
  bool required = false;
};

struct CommandEntry {
  std::string name, help, footer;
  std::vector<OptionEntry> operands, options;
};

struct CommandTable {
  CommandEntry program;
  std::vector<CommandEntry> commands;
};

CommandTable read_command_table();

// Defined with the parser.
void inspect_parser(FunctionRef<void(const CLI::App&)> inspect);

}  // namespace sluice::cli
