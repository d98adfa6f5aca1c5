#pragma once

// Work on untrusted files runs in another process, where a crash, a hang or a flood of memory spoils nothing else.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

namespace sluice {

enum class ChildEnd : uint8_t { kFinished, kTimedOut };

// Runs the program at the path `command[0]` with `input` on its standard input, and hands on its standard output. It
// gets none of this process's secrets in its environment. It is killed after `seconds`, or if `on_output` throws.
ChildEnd run_child(const std::vector<std::string>& command, std::string_view input, double seconds,
                   FunctionRef<void(std::string_view)> on_output);

struct ChildLimits {
  size_t memory_bytes = 0;
  double seconds = 0;  // For when the parent has died, and cannot end it.
  // The last words on standard output. They must outlive the process.
  std::string_view out_of_memory, crashed;
};

// For the start of such a child. It also closes inherited files, and forbids core dumps, which would hold the input.
void limit_this_process(const ChildLimits& limits);

}  // namespace sluice
