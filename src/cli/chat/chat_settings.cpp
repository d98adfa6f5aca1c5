#include "cli/chat/chat_settings.h"

#include <fmt/ranges.h>

#include <array>
#include <sstream>

#include "base/encoding/ascii.h"

namespace sluice::cli {
namespace {

// Those that each request carries.
struct AnswerSettings {
  ModelOptions model;
  std::optional<int> tokens;
  std::string think;

  std::vector<Option> table() {
    std::vector<Option> options = sampling_options(model);
    options.insert(options.end(), {thinking_budget_option(model), tokens_option(tokens),
                                   choice_option("--think", {"on", "hide", "off"}, "",
                                                 [this](const std::string& mode) { think = mode; })});
    return options;
  }
};

// Ollama's words for them.
std::string in_own_words(const std::string& words) {
  const std::map<std::string, std::string> others{{"num_predict", "tokens"},
                                                  {"max_tokens", "tokens"},
                                                  {"repeat_penalty", "repetition_penalty"},
                                                  {"parameter", ""},
                                                  {"nothink", "think off"}};
  std::istringstream stream(lowercase(words));
  std::string text;
  for (std::string word; stream >> word;) text += (others.contains(word) ? others.at(word) : word) + " ";
  return trimmed(text) == "think" ? "think on" : text;
}

}  // namespace

Option tokens_option(std::optional<int>& tokens) {
  return number_option("--tokens", tokens, 1, kMaxOptionTokens, "Most tokens in an answer, reasoning included");
}

bool is_load_setting(const std::string& name) {
  constexpr std::array<std::string_view, 6> kNames{"--max-context",       "--kv-bits",      "--yarn",
                                                   "--experts-per-token", "--image-tokens", "--chat-template"};
  return std::ranges::count(kNames, name) > 0;
}

OptionTexts load_settings(OptionTexts settings) {
  std::erase_if(settings, [](const auto& setting) { return !is_load_setting(setting.first); });
  return settings;
}

OptionTexts chat_settings_of(const Given& given) {
  AnswerSettings scratch;
  const std::vector<Option> table = scratch.table();
  OptionTexts settings;
  for (const auto& [name, text] : given) {
    if (name == "--chat-template") {
      // A pipe cannot be read again.
      if (std::error_code gone; std::filesystem::is_regular_file(text, gone)) settings[name] = lasting_name(text);
    } else if (is_load_setting(name) || std::ranges::count(table, name, &Option::name) > 0) {
      settings[name] = text;
    }
  }
  if (given.has("--hide-thinking")) settings["--think"] = "hide";
  if (given.has("--no-think")) settings["--think"] = "off";
  return settings;
}

void apply_settings(const OptionTexts& settings, TurnSettings& turn) {
  AnswerSettings answer;
  set_options(answer.table(), settings);
  turn.options = {.sampling = answer.model.sampling, .max_tokens = answer.tokens};
  turn.thinking_budget = answer.model.thinking_budget;
  turn.thinking = answer.think.empty() ? std::nullopt : std::optional(answer.think != "off");
  turn.shows_reasoning = answer.think != "hide";
}

void change_setting(OptionTexts& settings, const std::string& words) {
  std::istringstream stream(in_own_words(words));
  std::string key, value, more;
  stream >> key >> value >> more;
  AnswerSettings scratch;
  const std::vector<Option> table = scratch.table();
  const auto option = std::ranges::find(table, Option{"--" + key}.key(), &Option::key);
  if (option == table.end()) {
    std::vector<std::string> keys(table.size());
    std::ranges::transform(table, keys.begin(), &Option::key);
    fail("'{}' is not a setting; there are {}", key, fmt::join(keys, ", "));
  }
  if (value.empty() || !more.empty()) fail("/set {} takes one value, or default", option->key());
  if (value == "default") {
    settings.erase(option->name);
    return;
  }
  if (const std::string problem = describe_failure([&] { option->set(value); }); !problem.empty())
    fail("{} {}", option->key(), problem);
  settings[option->name] = value;
}

std::string describe_settings(const OptionTexts& settings) {
  std::vector<std::string> parts;
  for (const auto& [name, text] : settings) parts.push_back(Option{name}.key() + " " + text);
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace sluice::cli
