#pragma once

// Whether --device auto may use a GPU. It is tried once, and the verdict is remembered: a choice that followed each
// run's timings would change the output, and the saved states that apply, from one run to the next.

#include "backend/registry.h"
#include "base/error.h"

namespace sluice {

// The GPU works, but the CPU is the better choice.
class NoQuickerThanCpu : public Error {
 public:
  using Error::Error;
};

// Fails with the reason if the GPU's products or attention differ from the CPU's, or if it shares the CPU's memory and
// is not clearly the quicker of the two.
void require_passed_trial(Device& gpu, const DeviceSettings& settings);

}  // namespace sluice
