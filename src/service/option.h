#pragma once

// A named setting, which the command line and the library both fill from text.

#include <fmt/format.h>

#include <charconv>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace sluice {

struct Option {
  std::string name;   // Such as "--max-context", which the library spells max_context.
  std::string value;  // What the help calls its value, such as "SIZE". Empty for a flag.
  std::string help;
  // Throws an Error that reads on from the name, such as "must be 8 or 16".
  std::function<void(const std::string&)> set;
  std::vector<std::string> choices;  // Empty if it takes other values.

  std::string key() const;  // As the library and the config file spell its name.
};

// Each option keeps a reference to its target.

Option flag_option(std::string name, bool& target, std::string help);

template <class Target>
Option text_option(std::string name, Target& target, std::string value, std::string help) {
  return {std::move(name), std::move(value), std::move(help), [&target](const std::string& text) { target = text; }};
}

template <class Number, class Target>
Option number_option(std::string name, Target& target, Number low, Number high, std::string help) {
  const auto set = [&target, low, high](const std::string& text) {
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || !(value >= low && value <= high)) {
      fail("must be a {}number from {} to {}, not '{}'", std::is_integral_v<Number> ? "whole " : "", low, high, text);
    }
    target = value;
  };
  return {std::move(name), std::is_integral_v<Number> ? "N" : "X", std::move(help), set};
}

enum class Zero : bool { kRefused, kAllowed };
size_t read_size_option(const std::string& text, Zero zero);

template <class Target>
Option size_option(std::string name, Target& target, std::string help, Zero zero = Zero::kRefused) {
  return {std::move(name), "SIZE", std::move(help),
          [&target, zero](const std::string& text) { target = read_size_option(text, zero); }};
}

// Takes any letter case, and gives `choose` the choice as it is listed.
Option choice_option(std::string name, std::vector<std::string> choices, std::string help,
                     std::function<void(const std::string&)> choose);

}  // namespace sluice
