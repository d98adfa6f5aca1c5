#include "cli/chat/connector.h"

#include "cli/background.h"
#include "cli/chat/chat_settings.h"
#include "cli/remote_model.h"
#include "terminal/output.h"

namespace sluice::cli {
namespace {

void tell_of_background(const ServerClient& server, const Answerer& answerer) {
  const Json status = server.get("/status");
  report(
      "Running {} in the background server, with room for {} tokens.\n"
      "The server takes {} of the {} of memory that it may use; `sluice stop` ends it.\n",
      served_name(answerer.model_name()), answerer.context(),
      describe_size(status.at("memory_actual").at("current_bytes")),
      describe_size(status.at("memory_plan").at("budget_bytes")));
}

}  // namespace

// The answers must be those that this process would give.
bool Connector::can_use_background(const std::string& model) const {
  const std::optional<BackgroundServer> server = find_background();
  if (!server) return false;
  Given given;
  for (const std::string& option : server->options) given.emplace_back(option, "");
  const bool changes_answers =
      given.has("--chat-template") || given.has("--cpu-experts") || !chat_settings_of(given).empty();
  return !changes_answers && is_offered(server->client(), model);
}

std::unique_ptr<Answerer> Connector::connect(const ChatPartner& partner, const OptionTexts& chat_settings) {
  if (!partner.url.empty())
    return connect_to_server([client = ServerClient(partner.url, settings_.api_key)] { return client; }, partner.model);

  const OptionTexts own_settings = load_settings(chat_settings);
  if (!settings_.needs_own_process && !settings_.leaves_no_trace && own_settings.empty() &&
      (settings_.starts_background || can_use_background(partner.model))) {
    const auto find_server = [] { return need_background().client(); };
    std::unique_ptr<Answerer> answerer = connect_to_server(find_server, prepare_for_background(partner.model));
    tell_of_background(find_server(), *answerer);
    return answerer;
  }

  if (partner.model.empty()) fail("the saved chat names no model; give MODEL or --url");
  RunArguments arguments = settings_.arguments;
  arguments.model = partner.model;
  // Each request carries those of the command line, which /set may take back.
  arguments.sampling = {};
  arguments.thinking_budget.reset();
  OptionTexts texts = Config::load().options_for(partner.model);
  for (const auto& [name, text] : own_settings) texts[name] = text;
  // The prefix cache is a trace of the chat too.
  if (settings_.leaves_no_trace) texts["--cache-disk"] = "0";
  fill_in(arguments, texts);
  // The peak of an earlier model says nothing about this one.
  arguments.engine.is_embedded = std::exchange(has_loaded_, true);
  return load_model(std::move(arguments));
}

}  // namespace sluice::cli
