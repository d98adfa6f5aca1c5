#pragma once

// Whether --device auto may use a GPU. It is tried once, and the verdict is remembered: a choice that followed each
// run's timings would change the output, and the saved states that apply, from one run to the next.

#include "backend/registry.h"

namespace sluice {

// Fails with the reason if the GPU's products differ from the CPU's, or if it shares the CPU's memory and is not
// clearly the quicker of the two.
void require_passed_trial(Device& gpu, const DeviceSettings& settings);

}  // namespace sluice
