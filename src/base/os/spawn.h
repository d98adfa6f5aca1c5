#pragma once

#include <string>
#include <vector>

#include "base/io/descriptor.h"

namespace sluice {

struct SpawnSettings {
  // A stream without a descriptor leads to /dev/null.
  const Descriptor *input = nullptr, *output = nullptr, *errors = nullptr;
  // In a session of its own, away from the terminal, and with no signal ignored or blocked.
  bool is_detached = false;
};

// Starts the program whose path is the first word, and returns its process id. `variables` are all that it gets.
int spawn(const std::vector<std::string>& command, char* const* variables, const SpawnSettings& settings);

}  // namespace sluice
