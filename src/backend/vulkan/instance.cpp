#include "backend/vulkan/instance.h"

#include <algorithm>
#include <string_view>

#include "base/error.h"
#include "base/os/program.h"

namespace sluice::vulkan {
namespace {

PFN_vkGetInstanceProcAddr open_loader() {
  for (const char* library : {"libvulkan.so.1", "libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib"}) {
    if (void* function = find_in_library(library, "vkGetInstanceProcAddr"))
      return reinterpret_cast<PFN_vkGetInstanceProcAddr>(function);
  }
  fail(
      "Vulkan's loader is not installed; install it (libvulkan1 on Debian) and the GPU's driver, or pass --device cpu");
}

}  // namespace

void check(VkResult result, const char* doing) {
  switch (result) {
    case VK_SUCCESS: return;
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail("the GPU ran out of memory while {}; pass a smaller --gpu-memory, or --memory if it is integrated", doing);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail("Vulkan's driver ran out of memory while {}; pass a smaller --memory", doing);
    case VK_ERROR_DEVICE_LOST: fail("Vulkan lost the GPU while {}; the system's log may say why", doing);
    default: fail("Vulkan failed while {}, with VkResult {}", doing, static_cast<int>(result));
  }
}

Instance::Instance() {
  const PFN_vkGetInstanceProcAddr find = open_loader();
  const auto list_extensions = reinterpret_cast<PFN_vkEnumerateInstanceExtensionProperties>(
      find(VK_NULL_HANDLE, "vkEnumerateInstanceExtensionProperties"));
  const auto extensions =
      list_of<VkExtensionProperties>([&](uint32_t* count, auto* items) { list_extensions(nullptr, count, items); });

  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "sluice", .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  // Without it, the loader hides drivers that have only the portability subset, such as MoltenVK.
  const char* portability = "VK_KHR_portability_enumeration";
  if (std::ranges::any_of(extensions,
                          [&](const auto& one) { return std::string_view(one.extensionName) == portability; })) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(VK_NULL_HANDLE, "vkCreateInstance"));
  const VkResult result = create(&info, nullptr, &handle_);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
    fail("Vulkan finds no driver; install the GPU's (mesa-vulkan-drivers on Debian), or pass --device cpu");
  check(result, "starting");

#define SLUICE_FIND(name) name = reinterpret_cast<PFN_vk##name>(find(handle_, "vk" #name));
  SLUICE_VULKAN_FUNCTIONS(SLUICE_FIND)
#undef SLUICE_FIND
}

}  // namespace sluice::vulkan
