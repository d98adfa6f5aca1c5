#include <algorithm>
#include <array>
#include <cstring>

#include "base/encoding/ascii.h"
#include "base/encoding/harmless.h"
#include "base/io/file.h"
#include "base/io/text_file.h"
#include "base/os/system.h"
#include "cli/background.h"
#include "cli/commands.h"
#include "cli/commands/agents.h"
#include "cli/remote_model.h"
#include "cli/report.h"
#include "cli/start.h"

namespace sluice::cli {
namespace {

struct LaunchArguments {
  std::string agent, model;
  std::vector<std::string> agent_arguments;
  std::optional<std::string> url, api_key;
  bool dry_run = false;
  bool any_context = false;
};

namespace fs = std::filesystem;

constexpr const char* kDefaultUrl = "http://127.0.0.1:8000";
// Without a key of ours, an agent would ask the user to log in, or send one meant for someone else.
constexpr const char* kPlaceholderKey = "no-key";

// A server that the user has started by hand outranks the background one, unless a model is chosen for that.
ServerClient choose_server(const LaunchArguments& arguments, std::string& model) {
  if (arguments.url) return {*arguments.url, arguments.api_key};
  model = resolve_model(model, Config::load());
  const std::optional<BackgroundServer> background = find_background();
  if (const ServerClient usual(kDefaultUrl, arguments.api_key);
      model.empty() && (!background || background->url != usual.url())) {
    try {
      if (usual.get("/api/version").contains("sluice")) return usual;
    } catch (const ServerError& error) {
      if (error.status() == 401 || error.status() == 503) throw;
    }
  }
  if (arguments.dry_run && !background)
    fail("no server runs, and --dry-run starts none; start one with `sluice serve --detach`");
  model = arguments.dry_run ? lasting_name(model) : prepare_for_background(model);
  return need_background().client();
}

ServedModel ask_server(const ServerClient& server, const std::string& name) {
  const RemoteModel loaded = load_on_server(server, name);
  ServedModel model{server.url(),     server.api_key().empty() ? kPlaceholderKey : server.api_key(),
                    loaded.name,      loaded.context,
                    loaded.can_think, loaded.can_see};
  // The name goes into agents' settings, some of which expand {file:...}. The server knows the model by this one too.
  constexpr std::string_view kMarks = "-._/:@+";
  std::ranges::replace_if(
      model.name, [&](unsigned char c) { return !std::isalnum(c) && kMarks.find(c) == std::string_view::npos; }, '-');
  return model;
}

// A proxy would be sent the key, and would look for the server on its own machine.
void keep_loopback_from_proxies(EnvironmentChanges& variables) {
  const auto is_set = [](const char* name) { return !environment(name).empty(); };
  if (std::ranges::none_of(
          std::array{"http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"}, is_set)) {
    return;
  }
  const std::string exempt = environment(is_set("no_proxy") ? "no_proxy" : "NO_PROXY");
  if (exempt == "*") return;
  variables["no_proxy"] = variables["NO_PROXY"] = (exempt.empty() ? "" : exempt + ",") + "localhost,127.0.0.1,::1";
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || std::strchr("-_./:=@,+", c); };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

// As lines for a shell, which finds the key for itself.
std::string as_script(const Launch& launch, const std::string& secret) {
  const std::optional<BackgroundServer> background = find_background();
  const std::string finding = background && background->api_key == secret
                                  ? fmt::format("\"$(cat {})\"", shell_word(background_key_file()))
                                  : "\"$SLUICE_API_KEY\"";
  std::string text;
  for (const auto& [path, content] : launch.files) text += fmt::format("# writes {}\n", printable(path.string()));
  for (const auto& [name, value] : launch.environment) {
    const bool is_secret = !secret.empty() && value == secret;
    text += value ? fmt::format("export {}={}\n", name, is_secret ? finding : shell_word(*value))
                  : fmt::format("unset {}\n", name);
  }
  for (const std::string& word : launch.command) text += shell_word(word) + " ";
  text.back() = '\n';
  return text;
}

void write_files(const Launch& launch) {
  for (const auto& [path, content] : launch.files) {
    if (fs::exists(path) && read_text_file(path) == content) continue;
    fs::create_directories(path.parent_path());
    replace_file(path, content);
  }
}

// The agent would find out only after its first prompt, which takes minutes.
void check_context(const Agent& agent, const ServedModel& model, bool only_warns) {
  if (model.context >= agent.least_context) return;
  const std::string problem = fmt::format("the server's context is {} tokens, and {} needs at least {}", model.context,
                                          agent.program, agent.least_context);
  if (only_warns) return report("sluice: {}\n", problem);
  fail(
      "{}; serve with --max-context {} or more, and with more --memory or --kv-bits 8 if that does not fit, or "
      "choose another model if this one's limit is lower (--any-context starts the agent all the same)",
      problem, agent.least_context);
}

int run_launch(const LaunchArguments& arguments) {
  const Agent& agent = *std::ranges::find(agents(), arguments.agent, &Agent::program);
  if (!arguments.dry_run && !is_on_path(arguments.agent)) {
    fail("there is no program '{}' on the PATH; to install it, see {}", agent.program, agent.home_page);
  }
  std::string name = arguments.model;
  const ServerClient server = choose_server(arguments, name);
  const ServedModel model = ask_server(server, name);
  check_context(agent, model, arguments.any_context);
  Launch launch = agent.plan(model, arguments.agent_arguments);
  keep_loopback_from_proxies(launch.environment);
  if (arguments.dry_run) {
    print_data(as_script(launch, server.api_key()));
    return 0;
  }
  write_files(launch);
  become(launch.command, launch.environment);
}

}  // namespace

Command launch_command() {
  const auto arguments = std::make_shared<LaunchArguments>();
  Command command{"launch", "Start a coding agent, and a background server for it if none runs",
                  [arguments] { return run_launch(*arguments); }};
  std::vector<std::string> programs;
  for (const Agent& agent : agents()) programs.emplace_back(agent.program);
  command
      .add(choice_option("AGENT", programs, "Which one",
                         [arguments](const std::string& agent) { arguments->agent = agent; }))
      .is_required = true;
  command.add(
      text_option("--model", arguments->model, "TEXT", "The model; the default is the config file's, or the server's"));
  command.add(text_option("--url", arguments->url, "URL",
                          "The server; the default is http://127.0.0.1:8000, or else the one in the background"));
  command.add(text_option("--api-key", arguments->api_key, "KEY", "The server's key; the default is SLUICE_API_KEY"));
  command.add(flag_option("--dry-run", arguments->dry_run, "Print the environment and the command, but start nothing"));
  command.add(
      flag_option("--any-context", arguments->any_context, "Start the agent even if the context is too small for it"));
  command.footer = "What follows -- goes to the agent.";
  command.take_rest = [arguments](std::vector<std::string> words) { arguments->agent_arguments = std::move(words); };
  return command;
}

}  // namespace sluice::cli
