// `ps` and `stop`.

#include "base/durations.h"
#include "cli/background.h"
#include "cli/chat/message_json.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/start.h"

namespace sluice::cli {
namespace {

struct RunningArguments {
  std::string model;
  std::optional<std::string> url, api_key;
  bool json = false;
};

std::optional<ServerClient> find_server(const RunningArguments& arguments) {
  if (arguments.url) return ServerClient(*arguments.url, arguments.api_key);
  if (const std::optional<BackgroundServer> server = find_background()) return server->client();
  if (!arguments.json) report("No background server runs. For another server, pass --url.\n");
  return std::nullopt;
}

Json loaded_models(const ServerClient& server) { return field(server.get("/api/ps"), "models", Json::array()); }

int run_ps(const RunningArguments& arguments) {
  const std::optional<ServerClient> server = find_server(arguments);
  Json rows = Json::array();
  size_t width = 4;
  for (const Json& model : server ? loaded_models(*server) : Json::array()) {
    rows.push_back({{"name", text_field(model, "name")},
                    {"bytes", field(model, "size", uint64_t{0})},
                    {"device", text_field(model, "device")},
                    {"context", field(model, "context_length", 0)},
                    {"unloads_in_seconds", field(model, "expires_in", Json())}});
    width = std::max(width, text_field(model, "name").size());
  }
  if (arguments.json) print_json({{"url", server ? Json(server->url()) : Json()}, {"models", rows}});
  if (arguments.json || !server) return 0;
  const auto print_row = [width](const auto&... cells) {
    print(fmt::format("{1:<{0}}  {2:>10}  {3:>8}  {4:<12}  {5}\n", width, cells...));
  };
  if (!rows.empty()) print_row("NAME", "MEMORY", "CONTEXT", "UNLOADS IN", "DEVICE");
  for (const Json& row : rows) {
    const Json& seconds = row["unloads_in_seconds"];
    print_row(text_field(row, "name"), describe_size(row["bytes"]), row["context"].get<int>(),
              seconds.is_null() ? "never" : describe_duration(seconds.get<double>() - 1), text_field(row, "device"));
  }
  report("The server at {} has {} loaded.\n", server->url(),
         rows.empty()       ? "no model"
         : rows.size() == 1 ? "this model"
                            : "these models");
  return 0;
}

int run_stop(const RunningArguments& arguments) {
  Json result{{"stopped", nullptr}};
  if (!arguments.model.empty()) {
    const std::string name =
        arguments.url ? arguments.model : lasting_name(resolve_model(arguments.model, Config::load()));
    if (const std::optional<ServerClient> server = find_server(arguments)) {
      result["stopped"] = text_field(server->post("/api/generate", {{"model", name}, {"keep_alive", 0}}), "model");
      if (!arguments.json) print(fmt::format("unloaded {}\n", text_field(result, "stopped")));
    }
  } else if (const std::optional<BackgroundServer> server = find_background()) {
    stop_background(*server);
    result["stopped"] = server->url;
    if (!arguments.json) print(fmt::format("stopped the background server at {}\n", server->url));
  } else if (!arguments.json) {
    report("No background server runs.\n");
  }
  if (arguments.json) print_json(result);
  return 0;
}

Parameter& add_server_choice(Command& command, RunningArguments& arguments) {
  command.add_json(arguments.json);
  command.add(text_option("--api-key", arguments.api_key, "KEY", "That server's key; the default is SLUICE_API_KEY"))
      .needs = {"--url"};
  return command.add(text_option("--url", arguments.url, "URL", "Another server than the one in the background"));
}

}  // namespace

Command ps_command() {
  const auto arguments = std::make_shared<RunningArguments>();
  Command command{"ps", "The models that the background server has loaded", [arguments] { return run_ps(*arguments); }};
  add_server_choice(command, *arguments);
  return command;
}

Command stop_command() {
  const auto arguments = std::make_shared<RunningArguments>();
  Command command{"stop", "Unload a model, or end the background server", [arguments] { return run_stop(*arguments); }};
  command.add(text_option("MODEL", arguments->model, "TEXT", "The model to unload; without one, the server ends"));
  add_server_choice(command, *arguments).needs = {"MODEL"};
  return command;
}

}  // namespace sluice::cli
