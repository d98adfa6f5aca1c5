#include "cli/commands/agents.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/encoding/digest.h"
#include "base/encoding/json.h"
#include "base/error.h"
#include "base/os/shell_command.h"
#include "base/os/system.h"
#include "base/stopwatch.h"
#include "hub/settings.h"

namespace sluice::cli {
namespace {

using Words = std::vector<std::string>;

// Six hours. The server's keep-alives show that it lives, but not every agent counts them.
constexpr int kPatienceMs = 6 * 3600 * 1000;

// pi and omp take providers from extensions as well as from their own files.
constexpr std::string_view kProviderExtension =
    "// Written by `sluice launch`.\n"
    "export default function (agent) {\n"
    "  agent.registerProvider(\"sluice\", JSON.parse(process.env.SLUICE_PROVIDER));\n"
    "}\n";

// Agents set this aside from the context before they compact.
int answer_tokens(const ServedModel& model) { return std::clamp(model.context / 4, 1, 32000); }

Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// For what a user may have tuned.
void set_default(Launch& launch, const char* variable, const std::string& value) {
  if (environment(variable).empty()) launch.environment[variable] = value;
}

Launch plan_claude(const ServedModel& model, const Words& user_arguments) {
  // Web search runs on Anthropic's servers.
  Launch launch{joined({"claude", "--disallowedTools=WebSearch", "--model=" + model.name}, user_arguments)};
  EnvironmentChanges& variables = launch.environment;
  variables["ANTHROPIC_BASE_URL"] = model.url;
  variables["ANTHROPIC_AUTH_TOKEN"] = model.api_key;
  // Otherwise an address or a key in the user's settings would outrank these.
  variables["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] = "1";
  for (const char* other_provider :
       {"ANTHROPIC_API_KEY", "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_ANTHROPIC_AWS",
        "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY",
        "CLAUDE_CODE_USE_GATEWAY", "CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_VERTEX"}) {
    if (!environment(other_provider).empty()) variables[other_provider] = std::nullopt;
  }
  for (const char* role : {"ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL",
                           "ANTHROPIC_DEFAULT_OPUS_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"}) {
    variables[role] = model.name;
  }
  // Otherwise, with the roles above set, it rewrites "opus" as "opus[1m]" in the user's settings.
  variables["CLAUDE_CODE_DISABLE_1M_CONTEXT"] = "1";
  variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = std::to_string(model.context);
  variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = std::to_string(answer_tokens(model));
  for (const char* limit : {"API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS", "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS"}) {
    set_default(launch, limit, std::to_string(kPatienceMs));
  }
  set_default(launch, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
  return launch;
}

Launch plan_codex(const ServedModel& model, const Words& user_arguments) {
  const Json settings = {{"model", model.name},
                         {"model_provider", "sluice"},
                         {"model_providers.sluice.name", "Sluice"},
                         {"model_providers.sluice.base_url", model.url + "/v1"},
                         {"model_providers.sluice.wire_api", "responses"},
                         {"model_providers.sluice.env_key", "SLUICE_API_KEY"},
                         {"model_providers.sluice.stream_idle_timeout_ms", kPatienceMs},
                         {"model_context_window", model.context},
                         {"model_auto_compact_token_limit", model.context - answer_tokens(model)},
                         {"web_search", "disabled"}};
  Words options = {"codex"}, rest;
  // JSON's strings and numbers are also TOML's.
  for (const auto& [key, value] : settings.items()) options.insert(options.end(), {"-c", key + "=" + value.dump()});
  // A -c after a subcommand would replace all those before it, so the user's move up to join ours.
  for (auto word = user_arguments.begin(); word != user_arguments.end(); ++word) {
    if (*word == "--") {
      rest.insert(rest.end(), word, user_arguments.end());
      break;
    }
    if ((*word == "-c" || *word == "--config") && word + 1 != user_arguments.end()) {
      options.insert(options.end(), {"-c", *++word});
    } else {
      (word->starts_with("--config=") || (word->starts_with("-c") && word->size() > 2) ? options : rest)
          .push_back(*word);
    }
  }
  return {joined(options, rest), {{"SLUICE_API_KEY", model.api_key}}};
}

// These two read a colon as the start of a thinking level. The server knows the model by this name too.
std::string name_without_colon(const ServedModel& model) {
  std::string name = model.name;
  std::ranges::replace(name, ':', '-');
  return name;
}

// Agents leave images out unless the model is listed as reading them.
Json input_kinds(const ServedModel& model) {
  return model.can_see ? Json::array({"text", "image"}) : Json::array({"text"});
}

Launch plan_with_extension(const char* program, const char* key_source, const ServedModel& model,
                           const Words& user_arguments) {
  const std::string id = name_without_colon(model);
  const Json description = {{"id", id},
                            {"name", model.name},
                            {"reasoning", model.can_think},
                            {"input", input_kinds(model)},
                            {"cost", {{"input", 0}, {"output", 0}, {"cacheRead", 0}, {"cacheWrite", 0}}},
                            {"contextWindow", model.context},
                            {"maxTokens", answer_tokens(model)},
                            {"compat", {{"thinkingFormat", "qwen-chat-template"}}}};
  const Json provider = {{"baseUrl", model.url + "/v1"},
                         {"api", "openai-completions"},
                         {"apiKey", key_source},
                         {"models", Json::array({description})}};
  const std::filesystem::path extension = std::filesystem::absolute(sluice_home() / "agents" / "provider-1.js");
  return {joined({program, "--extension", extension.string(), "--model", "sluice/" + id}, user_arguments),
          {{"SLUICE_API_KEY", model.api_key}, {"SLUICE_PROVIDER", provider.dump()}},
          {{extension, std::string(kProviderExtension)}}};
}

Launch plan_pi(const ServedModel& model, const Words& user_arguments) {
  // Versions differ in how they name a variable, but all run a command.
  return plan_with_extension("pi", "!printenv SLUICE_API_KEY", model, user_arguments);
}

// Outranks the user's own settings, in which any role, subagent or fallback may name a provider in the cloud.
Json omp_settings(const std::string& choice) {
  Json settings = {{"enabledModels", Json::array({choice})}, {"retry", {{"modelFallback", false}}}};
  for (const char* role : {"default", "smol", "slow", "vision", "plan", "commit", "tiny", "memory", "task", "advisor",
                           "judge", "designer"}) {
    settings["modelRoles"][role] = choice;
    settings["retry"]["fallbackChains"][role] = Json::array();
  }
  // Each of these calls a model that only another provider has.
  for (const char* feature : {"contextPromotion", "web_search", "generate_image"}) settings[feature]["enabled"] = false;
  return settings;
}

Launch plan_omp(const ServedModel& model, const Words& user_arguments) {
  Launch launch = plan_with_extension("omp", "SLUICE_API_KEY", model, user_arguments);
  const std::string choice = "sluice/" + name_without_colon(model);
  for (const char* role : {"PI_SMOL_MODEL", "PI_SLOW_MODEL", "PI_PLAN_MODEL"}) launch.environment[role] = choice;
  // JSON is YAML too. The name follows the content, since agents of several servers may run at once.
  const std::string settings = omp_settings(choice).dump(2) + "\n";
  const std::filesystem::path overlay =
      std::filesystem::absolute(sluice_home() / "agents" / fmt::format("omp-{:.16}.yml", sha256_hex(settings)));
  if (overlay.string().find(':') != std::string::npos)
    fail("omp cannot be given {}, since the path has a colon; set SLUICE_HOME to another folder", overlay.string());
  launch.files[overlay] = settings;
  const std::string own_overlays = environment("PI_CONFIG_FILES");
  launch.environment["PI_CONFIG_FILES"] = (own_overlays.empty() ? "" : own_overlays + ":") + overlay.string();
  for (const char* limit : {"PI_STREAM_FIRST_EVENT_TIMEOUT_MS", "PI_STREAM_IDLE_TIMEOUT_MS"}) {
    set_default(launch, limit, std::to_string(kPatienceMs));
  }
  return launch;
}

// 0 if it does not say.
long opencode_major_version() {
  constexpr double kWaitSeconds = 20;
  std::string output;
  const Stopwatch waited;
  run_shell_command(
      "opencode --version 2>/dev/null", [&output](std::string_view piece) { output += piece; },
      [&waited] { return waited.seconds() > kWaitSeconds; });
  const size_t digit = output.find_first_of("0123456789");
  return digit == std::string::npos ? 0 : std::strtol(output.c_str() + digit, nullptr, 10);
}

Json opencode_settings(const ServedModel& model, long version) {
  const std::string choice = "sluice/" + model.name;
  const Json options = {{"baseURL", model.url + "/v1"},
                        {"apiKey", "{env:SLUICE_API_KEY}"},
                        {"timeout", false},
                        {"chunkTimeout", kPatienceMs}};
  Json description = {{"name", model.name},
                      {"tool_call", true},
                      {"limit", {{"context", model.context}, {"output", answer_tokens(model)}}}};
  if (version < 2) description["reasoning"] = model.can_think;  // Later ones warn of it.
  // An agent or a command of the user's that names another provider then fails, instead of going there.
  Json settings = {{"model", choice}, {"small_model", choice}, {"enabled_providers", Json::array({"sluice"})}};
  // A model that the user has set for one of these would outrank `model`.
  for (const char* agent : {"build", "plan", "general", "explore", "title", "summary", "compaction"}) {
    settings["agent"][agent]["model"] = choice;
  }
  Json& provider = settings["provider"]["sluice"];
  provider = {{"npm", "@ai-sdk/openai-compatible"}, {"name", "Sluice"}, {"options", options}};
  provider["models"][model.name] = description;
  if (model.can_see)
    provider["models"][model.name]["modalities"] = {{"input", input_kinds(model)}, {"output", Json::array({"text"})}};
  return settings;
}

// These subcommands run no session through the background service, and refuse the option that avoids it.
bool takes_standalone(const Words& arguments) {
  constexpr std::array<std::string_view, 9> kOthers{"acp",     "debug",     "mcp",    "plugin", "serve",
                                                    "service", "uninstall", "update", "upgrade"};
  return arguments.empty() || std::ranges::find(kOthers, arguments[0]) == kOthers.end();
}

Launch plan_opencode(const ServedModel& model, const Words& user_arguments) {
  constexpr const char* kVariable = "OPENCODE_CONFIG_CONTENT";
  const std::string given = environment(kVariable);
  Json settings = given.empty() ? Json::object() : parse_json(given, kVariable);
  if (!settings.is_object()) fail("{} must hold a JSON object", kVariable);
  const long version = opencode_major_version();
  settings.merge_patch(opencode_settings(model, version));
  Words command = joined({"opencode"}, user_arguments);
  // From version 2 on, it would otherwise join a background service, which does not see this environment.
  const auto options_end = std::ranges::find(command, "--");
  const bool names_server = std::any_of(command.begin(), options_end, [](const std::string& word) {
    return word == "--standalone" || word.starts_with("--server");
  });
  if (version >= 2 && !names_server && takes_standalone(user_arguments)) command.insert(options_end, "--standalone");
  return {command, {{"SLUICE_API_KEY", model.api_key}, {kVariable, settings.dump()}}};
}

// Claude Code gives up at 32,768. pi and omp compact 16,384 tokens before the end and keep the last 20,000, beside
// their instructions. The other two start with about 10,000 tokens, and compact at three quarters of the context.
constexpr std::array kAgents = {Agent{"claude", "https://code.claude.com", 40960, plan_claude},
                                Agent{"codex", "https://github.com/openai/codex", 24576, plan_codex},
                                Agent{"omp", "https://github.com/can1357/oh-my-pi", 40960, plan_omp},
                                Agent{"opencode", "https://opencode.ai", 24576, plan_opencode},
                                Agent{"pi", "https://pi.dev", 40960, plan_pi}};

}  // namespace

std::span<const Agent> agents() { return kAgents; }

}  // namespace sluice::cli
