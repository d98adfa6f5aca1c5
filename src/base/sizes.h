#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sluice {

constexpr size_t kKiB = size_t{1} << 10;
constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGiB = size_t{1} << 30;

template <class Integer, class Divisor>
constexpr Integer divide_up(Integer value, Divisor divisor) {
  return (value + static_cast<Integer>(divisor) - 1) / static_cast<Integer>(divisor);
}

template <class Integer, class Multiple>
constexpr Integer round_up(Integer value, Multiple multiple) {
  return divide_up(value, multiple) * static_cast<Integer>(multiple);
}

constexpr size_t subtract_or_zero(size_t value, size_t amount) { return value > amount ? value - amount : 0; }

// Reads "4G", "4GiB", "4gb", "1.5G" or "512M", all in powers of 1024.
size_t parse_size(std::string_view text);

// For people: "1.25 GiB".
std::string describe_size(size_t bytes);

// For a command line, rounded up: "1280M".
std::string size_argument(size_t bytes);

}  // namespace sluice
