#include "base/durations.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

namespace sluice {

std::optional<double> parse_duration(std::string_view text) {
  const std::map<std::string_view, double> units{{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
                                                 {"s", 1},     {"m", 60},    {"h", 3600}};
  const bool is_negative = text.starts_with('-');
  std::string_view rest = text.substr(is_negative);
  double seconds = 0;
  for (bool is_first = true; is_first || !rest.empty(); is_first = false) {
    double number = 0;
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number, std::chars_format::fixed);
    if (error != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
    rest.remove_prefix(end - rest.data());
    const std::string_view name = rest.substr(0, rest.find_first_of(".0123456789"));
    const auto unit = units.find(is_first && rest.empty() ? "s" : name);
    if (unit == units.end()) return std::nullopt;
    rest.remove_prefix(name.size());
    seconds += number * unit->second;
  }
  return is_negative && seconds > 0 ? INFINITY : seconds;
}

std::string describe_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds) + 1;
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

}  // namespace sluice
