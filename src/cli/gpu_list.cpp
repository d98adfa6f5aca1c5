#include "cli/gpu_list.h"

#include "base/error.h"
#include "base/sizes.h"

namespace sluice::cli {
namespace {

const char* name_of(GpuKind kind) {
  return kind == GpuKind::kDiscrete ? "discrete" : kind == GpuKind::kIntegrated ? "integrated" : "software";
}

std::string describe_gpu(const ListedGpu& gpu) {
  std::string text = fmt::format("{}; {}", gpu.name, name_of(gpu.kind));
  if (gpu.memory_bytes > 0) text += ", " + describe_size(gpu.memory_bytes);
  if (!gpu.driver.empty()) text += "; " + gpu.driver;
  return gpu.problem.empty() ? text : text + "; unusable: " + gpu.problem;
}

}  // namespace

std::vector<BackendGpus> list_gpus() {
  std::vector<BackendGpus> backends;
  for (const Backend& backend : gpu_backends()) {
    if (!backend.list) continue;
    BackendGpus& found = backends.emplace_back(BackendGpus{backend.name});
    try {
      found.gpus = backend.list();
      if (found.gpus.empty()) fail("it finds no GPU");
    } catch (const Error& error) {
      found.problem = error.what();
    }
  }
  return backends;
}

std::string describe_devices(const std::string& cpu, const std::vector<BackendGpus>& backends) {
  std::string text = fmt::format("{:<10}{}\n", kCpuBackend, cpu);
  for (const BackendGpus& found : backends) {
    if (found.gpus.empty()) text += fmt::format("{:<10}none: {}\n", found.backend, found.problem);
    for (int index = 0; const ListedGpu& gpu : found.gpus)
      text += fmt::format("{:<10}{}\n", fmt::format("{}:{}", found.backend, index++), describe_gpu(gpu));
  }
  return text;
}

Json devices_json(const std::string& cpu, const std::vector<BackendGpus>& backends) {
  Json devices = Json::array({{{"device", kCpuBackend}, {"name", cpu}, {"kind", "cpu"}}});
  Json unavailable = Json::object();
  for (const BackendGpus& found : backends) {
    if (found.gpus.empty()) unavailable[found.backend] = found.problem;
    for (int index = 0; const ListedGpu& gpu : found.gpus) {
      devices.push_back({{"device", fmt::format("{}:{}", found.backend, index++)},
                         {"name", gpu.name},
                         {"kind", name_of(gpu.kind)},
                         {"memory_bytes", gpu.memory_bytes},
                         {"driver", gpu.driver},
                         {"problem", gpu.problem}});
    }
  }
  return {{"devices", devices}, {"unavailable", unavailable}};
}

}  // namespace sluice::cli
