// Apart from registry.cpp, which links the back ends that call this.

#include <algorithm>
#include <tuple>

#include "backend/registry.h"
#include "base/error.h"

namespace sluice {

int choose_gpu(const Backend& backend, std::span<const ListedGpu> gpus, const DeviceSettings& settings) {
  if (gpus.empty()) fail("{} finds no GPU; pass --device cpu", backend.name);
  const auto best = std::ranges::min_element(gpus, {}, [](const ListedGpu& gpu) {
    return std::tuple(!gpu.problem.empty(), gpu.kind, SIZE_MAX - gpu.memory_bytes);
  });
  const int index = settings.index.value_or(static_cast<int>(best - gpus.begin()));
  if (index >= std::ssize(gpus))
    fail("there is no {}:{}; `sluice devices` lists those that there are", backend.name, index);
  const ListedGpu& gpu = gpus[index];
  if (!gpu.problem.empty()) fail("{} cannot be used: {}; pass --device cpu", gpu.name, gpu.problem);
  if (gpu.kind == GpuKind::kSoftware && settings.is_unasked)
    fail("{} finds only {}, which is software that runs on the CPU", backend.name, gpu.name);
  return index;
}

}  // namespace sluice
