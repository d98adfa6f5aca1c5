#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"

namespace sluice {
namespace {

[[noreturn]] void refuse() {
  fail("this build has no Vulkan; install Vulkan's headers and run `make`, or pass --device cpu");
}

}  // namespace

constinit const Backend kVulkanBackend{.name = "vulkan",
                                       .is_worth_trying = [] { return false; },
                                       .open = [](const DeviceSettings&) -> std::unique_ptr<Device> { refuse(); },
                                       .list = []() -> std::vector<ListedGpu> { refuse(); }};

}  // namespace sluice
