#pragma once

// The parts of an answer as they are written. All text is whole UTF-8 characters, and no piece is empty.

#include <string>
#include <variant>

namespace sluice {

struct ReasoningDelta {
  std::string text;
};

struct TextDelta {
  std::string text;
};

// Calls never interleave. `index` counts them from 0, and `id` is fresh.
struct CallStart {
  int index = 0;
  std::string id;
  std::string name;
};

// The pieces of a call join to a JSON object, if the call gets its CallEnd.
struct CallDelta {
  int index = 0;
  std::string arguments;
};

// A call that was cut off gets none, and is the answer's last part.
struct CallEnd {
  int index = 0;
};

// Reasoning comes before all else. Text may come before, between and after calls.
using AnswerEvent = std::variant<ReasoningDelta, TextDelta, CallStart, CallDelta, CallEnd>;

}  // namespace sluice
