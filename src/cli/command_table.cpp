#include "cli/command_table.h"

#include <CLI/CLI.hpp>
#include <sstream>

namespace sluice::cli {
namespace {

OptionEntry read_option(const CLI::Option& option) {
  OptionEntry entry{.name = option.get_name(), .help = option.get_description(), .required = option.get_required()};
  if (option.get_expected_max() == 0) return entry;
  // Such as "TEXT:{auto,cpu,cuda}".
  const std::string type = option.get_type_name();
  entry.value = type.substr(0, type.find(':'));
  if (const size_t open = type.find('{'); open != std::string::npos) {
    std::istringstream choices(type.substr(open + 1, type.find('}') - open - 1));
    for (std::string choice; std::getline(choices, choice, ',');) entry.choices.push_back(choice);
  }
  return entry;
}

void add_options(const CLI::App& app, CommandEntry& command) {
  for (const CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    (option->get_positional() ? command.operands : command.options).push_back(read_option(*option));
  }
  // A group of options is a command without a name.
  for (const CLI::App* group : app.get_subcommands({})) {
    if (group->get_name().empty()) add_options(*group, command);
  }
}

CommandEntry read_command(const CLI::App& app) {
  CommandEntry command{app.get_name(), app.get_description(), app.get_footer()};
  add_options(app, command);
  command.options.push_back({.name = "--help", .help = app.get_help_ptr()->get_description()});
  return command;
}

}  // namespace

CommandTable read_command_table() {
  CommandTable table;
  inspect_parser([&table](const CLI::App& app) {
    table.program = read_command(app);
    for (const CLI::App* command : app.get_subcommands({})) table.commands.push_back(read_command(*command));
  });
  return table;
}

}  // namespace sluice::cli
