// The one file that reads CLI11, which is slow to compile.

#include "cli/parser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "cli/commands.h"
#include "terminal/output.h"

namespace sluice::cli {
namespace {

CLI::Option* declare_parameter(CLI::App& app, const Parameter& parameter) {
  const auto set = [&parameter](const CLI::results_t& texts) {
    try {
      for (const std::string& text : texts) parameter.set(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(fmt::format("{} {}", parameter.name, error.what()));
    }
    return true;
  };
  if (parameter.value.empty())
    return app.add_flag_callback(
        parameter.name, [&parameter] { parameter.set(""); }, parameter.help);
  CLI::Option* option = app.add_option(parameter.name, CLI::callback_t(set), parameter.help);
  option->type_name(parameter.value)->required(parameter.is_required);
  if (parameter.may_lack_value()) option->expected(0, 1);
  // With allow_extra_args, CLI11 would read "[a, b]" as a list. Without it, an operand takes words up to its minimum.
  if (parameter.repeats) {
    constexpr int kAny = CLI::detail::expected_max_vector_size;
    option->expected(parameter.is_operand() ? kAny : 1, kAny)->allow_extra_args(false)->take_all();
  }
  return option;
}

void declare_command(CLI::App& program, const Command& command) {
  CLI::App& app = *program.add_subcommand(command.name, command.help)->footer(command.footer);
  for (const Parameter& parameter : command.parameters) declare_parameter(app, parameter);
  for (const Parameter& parameter : command.parameters) {
    CLI::Option& option = *app.get_option(parameter.name);
    for (const std::string& other : parameter.needs) option.needs(app.get_option(other));
    for (const std::string& other : parameter.excludes) option.excludes(app.get_option(other));
  }
  if (!command.check) return;
  app.callback([&app, &command] {
    std::vector<std::string> given;
    for (const CLI::Option* option : app.parse_order()) given.push_back(option->get_name());
    try {
      command.check(given);
    } catch (const Error& error) {
      throw CLI::ValidationError(error.what());
    }
  });
}

std::string explain(const CLI::App& program, const CLI::ParseError& error, std::string_view first_word) {
  if (program.get_subcommands().empty()) {
    std::vector<std::string> names;
    for (const CLI::App* command : program.get_subcommands({})) names.push_back(command->get_name());
    return fmt::format("'{}' is not a command; there are {}; see `sluice --help`", first_word, fmt::join(names, ", "));
  }
  const CLI::App& command = *program.get_subcommands()[0];
  const std::vector<std::string> extras = command.remaining();
  const bool has_bare_prompt = command.get_name() == "generate" && !extras.empty() && !extras[0].starts_with('-');
  return fmt::format("{}; {}see `sluice {} --help`", error.what(),
                     has_bare_prompt ? "a prompt goes after --prompt; " : "", command.get_name());
}

}  // namespace

Parsed parse_command_line(int argc, const char* const* argv, std::span<const Command> commands) {
  const std::string_view first_word = argc > 1 ? argv[1] : "";
  if (first_word == "help") {
    const bool names_command = argc > 2 && std::string_view(argv[2]) != "help";
    const std::array usual{argv[0], names_command ? argv[2] : "--help", "--help"};
    return parse_command_line(usual.size(), usual.data(), commands);
  }
  CLI::App program(kProgramHelp, "sluice");
  program.set_version_flag("--version", "sluice " SLUICE_VERSION);
  program.require_subcommand(1);
  for (const Command& command : commands) {
    declare_command(program, command);
    if (command.name != first_word || !command.take_rest) continue;
    const char* const* const mark = std::find(argv, argv + argc, std::string_view("--"));
    if (mark != argv + argc) command.take_rest({mark + 1, argv + argc});
    argc = static_cast<int>(mark - argv);
  }
  try {
    program.parse(argc, argv);
    const CLI::App& app = *program.get_subcommands()[0];
    Parsed parsed{&*std::ranges::find(commands, app.get_name(), &Command::name)};
    for (const Parameter& parameter : parsed.command->parameters) {
      for (const std::string& text : app.get_option(parameter.name)->results())
        parsed.given.emplace_back(parameter.name, parameter.value.empty() ? "" : text);
    }
    return parsed;
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return {.status = program.exit(error)};
    argc == 1 ? write_aside(program.help()) : warn(explain(program, error, first_word));
    return {.status = kExitUsage};
  }
}

}  // namespace sluice::cli
