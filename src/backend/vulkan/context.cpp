#include "backend/vulkan/context.h"

namespace sluice::vulkan {

Context::Context(std::unique_ptr<Instance> instance, Adapter opened)
    : instance_(std::move(instance)), vk(*instance_), adapter(std::move(opened)), level(adapter.choose_level()) {
  const float priority = 0.5F;
  std::vector<VkDeviceQueueCreateInfo> queues;
  for (const std::optional<uint32_t> family : {std::optional(adapter.compute_family), adapter.copy_family}) {
    if (family) queues.push_back({VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, *family, 1, &priority});
  }

  // Only what the level needs is enabled, so the validation layers hold the plain kernels to the least that they ask.
  const VkBool32 uses_matrices = level == Level::kMatrices;
  VkPhysicalDeviceVulkan12Features features_12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                               .shaderFloat16 = uses_matrices,
                                               .timelineSemaphore = VK_TRUE,
                                               .bufferDeviceAddress = VK_TRUE,
                                               .vulkanMemoryModel = uses_matrices,
                                               .vulkanMemoryModelDeviceScope = uses_matrices};
  VkPhysicalDeviceVulkan13Features features_13{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
                                               .subgroupSizeControl = uses_matrices,
                                               .computeFullSubgroups = uses_matrices,
                                               .shaderIntegerDotProduct = has_dots()};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR, .cooperativeMatrix = VK_TRUE};
  std::vector<const char*> extensions;
  if (adapter.is_portability_subset) extensions.push_back("VK_KHR_portability_subset");
  if (adapter.import_alignment > 0) extensions.push_back("VK_EXT_external_memory_host");
  if (uses_matrices) extensions.push_back("VK_KHR_cooperative_matrix");

  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .queueCreateInfoCount = static_cast<uint32_t>(queues.size()),
                          .pQueueCreateInfos = queues.data(),
                          .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                          .ppEnabledExtensionNames = extensions.data()};
  chain(info, features_12);
  if (level != Level::kPlain) chain(info, features_13);
  if (uses_matrices) chain(info, matrices);
  check(vk.CreateDevice(adapter.handle, &info, nullptr, &device), "starting");
}

}  // namespace sluice::vulkan
