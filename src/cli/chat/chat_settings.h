#pragma once

// What a chat remembers besides its messages: the options that change its answers.

#include "cli/chat/turn.h"
#include "store/config.h"

namespace sluice::cli {

Option tokens_option(std::optional<int>& tokens);

// Those of a command line.
OptionTexts chat_settings_of(const Given& given);
// Whether an option changes a model's answers, and is fixed once the model is loaded.
bool is_load_setting(const std::string& name);
OptionTexts load_settings(OptionTexts settings);

// Replaces all that `turn` has of them.
void apply_settings(const OptionTexts& settings, TurnSettings& turn);
// `words` are such as "temperature 0.5" or "top_k default".
void change_setting(OptionTexts& settings, const std::string& words);
// Such as "temperature 0.5, think off".
std::string describe_settings(const OptionTexts& settings);

}  // namespace sluice::cli
