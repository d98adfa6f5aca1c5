#include "base/sizes.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace sluice {

size_t parse_size(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  double number = 0;
  const auto [end, error] =
      std::from_chars(lower.data(), lower.data() + lower.size(), number, std::chars_format::fixed);
  std::string unit = lower.substr(end - lower.data());
  std::erase(unit, ' ');

  const size_t prefix = unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit[0]);
  if (prefix != std::string::npos) {
    number = std::ldexp(number, 10 * static_cast<int>(prefix + 1));
    unit.erase(0, unit.substr(1) == "ib" ? 2 : 1);
  }
  if (error != std::errc() || !(unit.empty() || unit == "b") || !(number >= 1 && number < 0x1p60)) {
    fail("'{}' is not a size; write it like 4G, 1.5GiB or 512M", text);
  }
  return static_cast<size_t>(number);
}

std::string describe_size(size_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes >= kGiB) return fmt::format("{:.2f} GiB", value / kGiB);
  if (bytes >= kMiB) return fmt::format("{:.{}f} MiB", value / kMiB, bytes < 10 * kMiB ? 1 : 0);
  if (bytes >= kKiB) return fmt::format("{:.0f} KiB", value / kKiB);
  return fmt::format("{} B", bytes);
}

std::string size_argument(size_t bytes) {
  return bytes > 8 * kMiB ? fmt::format("{}M", divide_up(bytes, kMiB)) : fmt::format("{}K", divide_up(bytes, kKiB));
}

}  // namespace sluice
