#pragma once

// Vulkan's C API. The loader is opened at run time, so the program also starts where there is none.

#include <cstdint>
#include <vector>

#include "backend/vulkan/newer_api.h"

namespace sluice::vulkan {

// clang-format off
#define SLUICE_VULKAN_FUNCTIONS(X)                                                                                    \
  X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties)                                \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2)                        \
  X(GetPhysicalDeviceMemoryProperties2) X(GetPhysicalDeviceQueueFamilyProperties)                                     \
  X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)                                                                  \
  X(CreateDevice) X(DestroyDevice) X(DeviceWaitIdle) X(GetDeviceQueue) X(QueueSubmit)                                 \
  X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(BindBufferMemory) X(GetBufferDeviceAddress)       \
  X(AllocateMemory) X(FreeMemory) X(MapMemory) X(GetMemoryHostPointerPropertiesEXT)                                   \
  X(CreateSemaphore) X(DestroySemaphore) X(WaitSemaphores) X(GetSemaphoreCounterValue)                                \
  X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer)      \
  X(CreateShaderModule) X(DestroyShaderModule) X(CreatePipelineLayout) X(DestroyPipelineLayout)                       \
  X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData) X(CreateComputePipelines) X(DestroyPipeline) \
  X(CreateQueryPool) X(DestroyQueryPool) X(CmdResetQueryPool) X(CmdWriteTimestamp) X(GetQueryPoolResults)             \
  X(CmdBindPipeline) X(CmdPushConstants) X(CmdDispatchBase) X(CmdPipelineBarrier) X(CmdCopyBuffer) X(CmdFillBuffer)
// clang-format on

// Throws an Error that says what failed while `doing` what.
void check(VkResult result, const char* doing);

// A Vulkan instance, and its functions without their "vk". Those of extensions that no driver has are null.
class Instance {
 public:
  // Fails if there is no loader or no driver.
  Instance();
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() { DestroyInstance(handle_, nullptr); }

  VkInstance handle() const { return handle_; }

#define SLUICE_DECLARE(name) PFN_vk##name name = nullptr;
  SLUICE_VULKAN_FUNCTIONS(SLUICE_DECLARE)
#undef SLUICE_DECLARE

 private:
  VkInstance handle_ = VK_NULL_HANDLE;
};

// Vulkan's way to list things: ask(count, null) counts them, and ask(count, items) fills them in.
template <class Item, class Ask>
std::vector<Item> list_of(const Ask& ask, const Item& blank = {}) {
  uint32_t count = 0;
  ask(&count, static_cast<Item*>(nullptr));
  std::vector<Item> items(count, blank);
  if (count > 0) ask(&count, items.data());
  items.resize(count);
  return items;
}

// Puts a structure into another's chain of extensions.
template <class Head, class Link>
void chain(Head& head, Link& link) {
  link.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &link;
}

}  // namespace sluice::vulkan
