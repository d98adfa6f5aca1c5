// The devices that unit tests run on.
#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "backend/registry.h"
#include "base/os/system.h"
#include "base/thread_pool.h"

namespace sluice {

constexpr const char* kNoGpu = "there is no GPU, or this build has no CUDA";
constexpr const char* kNoVulkan = "`make test-vulkan` runs it";

// "shared" is in tests/shared_memory. Vulkan is tested only on request, and then a test fails without it.
inline bool has_device(const std::string& name) {
  if (name == "vulkan") return !environment("SLUICE_TEST_VULKAN").empty();
  return name != "cuda" || std::ranges::any_of(gpu_backends(), [&](const Backend& backend) {
           return name == backend.name && backend.is_worth_trying();
         });
}

inline ThreadPool& test_threads() {
  static ThreadPool threads(2);
  return threads;
}

inline std::unique_ptr<Device> open_test_device(const std::string& name = kCpuBackend, const std::string& isa = "") {
  return open_device(name, {test_threads(), isa});
}

inline std::unique_ptr<Buffer> sized_buffer(Device& device, size_t bytes) {
  std::unique_ptr<Buffer> buffer = device.create_buffer(bytes);
  buffer->resize(bytes);
  return buffer;
}

}  // namespace sluice
