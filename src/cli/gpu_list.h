#pragma once

// What the GPUs' back ends find on this machine.

#include <string>
#include <vector>

#include "backend/registry.h"
#include "base/encoding/json.h"

namespace sluice::cli {

struct BackendGpus {
  std::string backend;
  std::vector<ListedGpu> gpus;
  std::string problem;  // Why there are none.
};

// Starts the drivers.
std::vector<BackendGpus> list_gpus();

// `cpu` is the name of the CPU's device.
std::string describe_devices(const std::string& cpu, const std::vector<BackendGpus>& backends);
Json devices_json(const std::string& cpu, const std::vector<BackendGpus>& backends);

}  // namespace sluice::cli
