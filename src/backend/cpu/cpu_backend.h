#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.h"

namespace sluice {

class InputRecorder;

// `highest_isa` is a value of SLUICE_ISA, or empty for the best that the CPU has.
std::unique_ptr<Backend> make_cpu_backend(int threads, std::string_view highest_isa, InputRecorder* recorder = nullptr);

}  // namespace sluice
