#include "backend/registry.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "backend/cpu/cpu_device.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/trial.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"

namespace sluice {
namespace {

std::vector<Backend>& registered_gpus() {
  static std::vector<Backend> backends{kCudaBackend, kVulkanBackend};
  return backends;
}

struct NamedGpu {
  const Backend& backend;
  std::optional<int> index;
};

std::optional<NamedGpu> find_gpu(std::string_view name) {
  const size_t colon = name.find(':');
  const auto backend = std::ranges::find(gpu_backends(), name.substr(0, colon), &Backend::name);
  if (backend == gpu_backends().end()) return std::nullopt;
  if (colon == std::string_view::npos) return NamedGpu{*backend};
  int index = 0;
  const char* end = name.data() + name.size();
  const std::from_chars_result read = std::from_chars(name.data() + colon + 1, end, index);
  if (!backend->list || read.ec != std::errc() || read.ptr != end || index < 0) return std::nullopt;
  return NamedGpu{*backend, index};
}

}  // namespace

const std::vector<Backend>& gpu_backends() { return registered_gpus(); }

void add_gpu_backend(const Backend& backend) { registered_gpus().push_back(backend); }

std::vector<std::string> device_names() {
  std::vector<std::string> names{kAutoDevice, kCpuBackend};
  for (const Backend& backend : gpu_backends()) names.emplace_back(backend.name);
  return names;
}

bool is_device_name(std::string_view name) { return name == kAutoDevice || name == kCpuBackend || find_gpu(name); }

std::unique_ptr<Device> open_device(std::string_view name, const DeviceSettings& settings) {
  if (name == kCpuBackend) return open_cpu(settings);
  const std::optional<NamedGpu> gpu = find_gpu(name);
  if (!gpu) fail("there is no device called '{:.80}'; there are {}", name, fmt::join(device_names(), ", "));
  DeviceSettings own = settings;
  own.index = gpu->index;
  return gpu->backend.open(own);
}

std::unique_ptr<Device> open_unasked(const Backend& backend, const DeviceSettings& settings,
                                     std::optional<size_t> host_budget) {
  if (host_budget.value_or(SIZE_MAX) < backend.least_budget_bytes)
    fail("under --memory {} it is used only with --device {}", size_argument(backend.least_budget_bytes), backend.name);
  DeviceSettings own = settings;
  own.is_unasked = true;
  std::unique_ptr<Device> device = backend.open(own);
  if (backend.needs_trial) require_passed_trial(*device, settings);
  return device;
}

}  // namespace sluice
