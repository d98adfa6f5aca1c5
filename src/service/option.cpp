#include "service/option.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/encoding/ascii.h"
#include "base/sizes.h"

namespace sluice {

std::string Option::key() const {
  std::string text = name.substr(2);
  std::ranges::replace(text, '-', '_');
  return text;
}

Option flag_option(std::string name, bool& target, std::string help) {
  return {std::move(name), "", std::move(help), [&target](const std::string&) { target = true; }};
}

size_t read_size_option(const std::string& text, Zero zero) {
  try {
    if (text == "0" && zero == Zero::kAllowed) return 0;
    const size_t bytes = parse_size(text);
    if (bytes < kKiB && std::isdigit(static_cast<unsigned char>(text.back()))) {
      fail("'{0}' has no unit; write it like {0}G or {0}M", text);
    }
    return bytes;
  } catch (const Error& error) {
    fail("is wrong: {}", error.what());
  }
}

Option choice_option(std::string name, std::vector<std::string> choices, std::string help,
                     std::function<void(const std::string&)> choose) {
  const auto set = [choices, choose = std::move(choose)](const std::string& text) {
    if (std::ranges::count(choices, lowercase(text)) > 0) return choose(lowercase(text));
    fail("must be {} or {}, not '{}'", fmt::join(choices.begin(), choices.end() - 1, ", "), choices.back(), text);
  };
  std::string value = fmt::format("{}", fmt::join(choices, "|"));
  return {std::move(name), std::move(value), std::move(help), set, std::move(choices)};
}

}  // namespace sluice
