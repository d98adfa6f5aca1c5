#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sluice {

// In seconds, from a text such as "90", "5m" or "1h30m". A negative one is infinite, as it is for Ollama.
std::optional<double> parse_duration(std::string_view text);

// Such as "4 min 10 s", rounded up.
std::string describe_duration(double seconds);

}  // namespace sluice
