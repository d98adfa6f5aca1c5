#pragma once

#include <span>
#include <string_view>

namespace sluice::fuzz {

// A target may throw Error. Any other exception is a fault, as is whatever a sanitizer finds.
struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
};

std::span<const Target> targets();

void open_any_model(std::string_view input);

}  // namespace sluice::fuzz
