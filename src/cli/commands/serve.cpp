#include <fmt/ranges.h>

#include <cmath>

#include "base/encoding/ascii.h"
#include "base/encoding/harmless.h"
#include "base/os/daemon.h"
#include "base/os/system.h"
#include "base/os/termination.h"
#include "cli/background.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/start.h"
#include "server/server.h"
#include "store/drafters.h"
#include "store/model_name.h"

namespace sluice::cli {
namespace {

constexpr double kUsualKeepSeconds = 30 * 60;

struct ServeArguments : RunArguments {
  std::vector<std::string> models;
  server::ServerOptions server;
  std::optional<std::string> api_key, served_name;
  bool detach = false;
};

// A server that can answer nothing must not look healthy, and whatever started it can start it again.
struct DeviceFault {
  std::once_flag noted;
  std::string cause;

  void stop_server(const std::string& why) {
    std::call_once(noted, [&] { cause = why; });
    request_termination();
  }
};

std::string read_api_key(const ServeArguments& arguments) {
  std::string key = trimmed(arguments.api_key.value_or(environment("SLUICE_API_KEY")));
  if (arguments.api_key && key.empty()) fail("--api-key is empty; give a key, or leave the option out");
  return key;
}

// The config file is read for each load, so a server that runs for weeks follows it.
RunArguments arguments_for(const ServeArguments& arguments, const std::string& name, const ModelLocation& location) {
  RunArguments own = arguments;
  own.model = name;
  fill_in(own, Config::load().options_for(name, location));
  return own;
}

// Pulls them if need be.
std::vector<Catalog::Named> obtain_named(const ServeArguments& arguments, const Config& config) {
  std::vector<Catalog::Named> named;
  for (const std::string& model : arguments.models) {
    RunArguments own = arguments;
    own.model = resolve_model(model, config);
    fill_in(own, config.options_for(own.model));
    const std::string name = named.empty() && arguments.served_name ? *arguments.served_name : served_name(own.model);
    named.push_back({name, obtain(own.model, own.engine)});
    if (own.drafter) obtain_drafter(*own.drafter, own.engine);
  }
  return named;
}

void equip(ModelOffer& offer, const ServeArguments& arguments, DeviceFault& fault) {
  const auto own_arguments = [&arguments, name = offer.name(), location = offer.location] {
    return arguments_for(arguments, name, location);
  };
  offer.keep_seconds = [own_arguments, is_named = !arguments.models.empty()] {
    return own_arguments().keep_seconds.value_or(is_named ? INFINITY : kUsualKeepSeconds);
  };
  offer.settings = [own_arguments, &fault] {
    RunArguments own = own_arguments();
    // No request starts a download.
    if (own.drafter) own.engine.given_drafter = drafter_to_run(open_model(find_local_model(*own.drafter)), own.engine);
    ServiceSettings settings = reporting_service_settings(own);
    settings.name = own.model;
    settings.on_device_lost = [&fault](const std::string& cause) { fault.stop_server(cause); };
    return settings;
  };
}

void print_ready(const ServeArguments& arguments, const std::string& url, const std::vector<std::string>& names) {
  if (arguments.json) {
    Json result{{"url", url}, {"model", names.empty() ? Json() : Json(names[0])}};
    if (arguments.detach) result["key_file"] = background_key_file();
    return print_json(result);
  }
  print(fmt::format("Ready: {} at {}\n",
                    names.empty() ? "all stored models" : fmt::format("{}", fmt::join(names, ", ")), url));
}

std::vector<std::string> names_of(const std::vector<Catalog::Named>& models) {
  std::vector<std::string> names(models.size());
  std::ranges::transform(models, names.begin(), &Catalog::Named::name);
  return names;
}

int run_detached(const ServeArguments& arguments) {
  // Downloads show their progress here.
  const std::vector<std::string> names = names_of(obtain_named(arguments, Config::load()));
  std::vector<std::string> words;
  for (const auto& [name, text] : arguments.given) {
    // Other users can see a command line.
    if (name == "--detach" || name == "--api-key") continue;
    words.push_back(!name.starts_with('-') ? text : text.empty() ? name : fmt::format("{}={}", name, text));
  }
  print_ready(arguments, start_background(words, read_api_key(arguments)).url, names);
  if (!arguments.json) {
    report("Its key is in {}, and its log in {}. `sluice stop` ends it.\n", background_key_file().string(),
           background_log_file().string());
  }
  return 0;
}

int run_serve(const ServeArguments& arguments) {
  std::optional<BackgroundRole> role;
  if (BackgroundRole::is_assigned()) role.emplace();
  const Config config = Config::load();
  server::ServerOptions options = arguments.server;
  options.api_key = read_api_key(arguments);
  options.is_private = role.has_value();
  options.logs_probes = arguments.verbose;
  options.log = [is_background = role.has_value()](const std::string& line) {
    if (is_background) BackgroundRole::keep_log_small();
    write_unless_full(harmless(line) + "\n");
  };

  DeviceFault fault;
  // Before a model loads, so that a busy port costs no wait.
  server::Server server(options);
  if (!server.listens_on_loopback() && options.api_key.empty()) {
    report("Warning: anyone who can reach {} may use the model. Set a key with --api-key or SLUICE_API_KEY.\n",
           options.host);
  }
  const std::vector<Catalog::Named> named = obtain_named(arguments, config);
  auto catalog = std::make_unique<Catalog>(
      Catalog::Settings{named, role.has_value(), [&](ModelOffer& offer) { equip(offer, arguments, fault); }});
  RunArguments general = arguments;
  fill_in(general, named.size() == 1 ? config.options_for(named[0].name, named[0].location) : config.general_options());
  auto models = std::make_unique<ModelPool>(
      ModelPool::Settings{.memory_bytes = general.engine.memory_bytes,
                          .reserved_bytes = server.reserved_bytes() + (named.empty() ? Catalog::kListingBytes : 0),
                          .expects_several = named.size() != 1,
                          .tell = options.log});
  if (named.empty()) {
    report(
        "Offering all stored models, each loaded when a request names it.\nTogether they take at most {} of memory.\n",
        describe_size(models->budget_bytes()));
  } else {
    models->acquire(catalog->list().front(), std::nullopt, [] {});
  }
  catch_termination();
  server.serve(std::move(catalog), std::move(models));
  print_ready(arguments, server.url(), names_of(named));
  if (role) {
    BackgroundServer self{server.url(), options.api_key, process_id()};
    for (const auto& [name, text] : arguments.given) self.options.push_back(name);
    BackgroundRole::announce(self);
  }

  wait_for_termination();
  if (role) BackgroundRole::withdraw();
  server.close();
  if (!fault.cause.empty()) fail("the GPU is lost, so the server stops; start it again. {}", fault.cause);
  return 0;
}

}  // namespace

Command serve_command() {
  const auto arguments = std::make_shared<ServeArguments>();
  Command command{"serve", "An HTTP server for coding agents and chat",
                  [arguments] { return arguments->detach ? run_detached(*arguments) : run_serve(*arguments); }};
  command.add_list("MODEL", arguments->models, "TEXT",
                   "The models to offer, the default first; without any, all stored ones");
  command.add_json(arguments->json);
  add_verbose(command, *arguments);
  command.add(flag_option("--detach", arguments->detach, "Run in the background, for you alone"));
  command.add(unload_after_option(*arguments));
  command.add(engine_options(*arguments));
  command.add(sampling_options(*arguments));
  command.prepare = [arguments](const Command&, const Given& given) { arguments->given = given; };
  server::ServerOptions& options = arguments->server;
  command.add(text_option("--host", options.host, "ADDRESS", "Address to listen on; the default is 127.0.0.1"));
  command.add(number_option("--port", options.port, 0, 65535, "The default is 8000, and 0 takes a free one"));
  command.add(
      text_option("--api-key", arguments->api_key, "KEY", "Clients must send it; the default is SLUICE_API_KEY"));
  command.add_list("--allowed-host", options.allowed_hosts, "NAME",
                   "A further name of this server, or *; may be repeated");
  command.add_list("--allowed-origin", options.allowed_origins, "ORIGIN",
                   "A site whose pages may call, or *; may be repeated");
  command.add(text_option("--served-model-name", arguments->served_name, "NAME", "What the APIs call the first MODEL"))
      .needs = {"MODEL"};
  command.add(queue_options(*arguments));
  command.add({image_tokens_option(*arguments), thinking_budget_option(*arguments), chat_template_option(*arguments)});
  command.add(prefix_cache_options(*arguments));
  command.add(size_option("--max-request-size", options.max_request_bytes, "Largest request body; the default is 32M"));
  command.add(number_option("--max-connections", options.max_connections, 4, 8192, "The default is 128"));
  command.add(number_option("--client-timeout", options.client_timeout_seconds, 0.1, 86400.0,
                            "Seconds for which a client may stall; the default is 30"));
  command.add(number_option("--keep-alive", options.keep_alive_seconds, 0.001, 86400.0,
                            "Seconds of silence after which a stream shows life; the default is 10"));
  command.check = [&options](const std::vector<std::string>&) {
    for (const std::string& origin : options.allowed_origins) {
      if (origin != "*" && origin.find("://") == std::string::npos)
        fail("--allowed-origin needs a scheme, as in http://localhost:3000");
    }
  };
  return command;
}

}  // namespace sluice::cli
