#include "backend/vulkan/adapter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "backend/vulkan/kernel_arguments.h"
#include "base/error.h"
#include "base/os/system.h"

namespace sluice::vulkan {
namespace {

constexpr std::array kLevelNames{"plain", "dots", "matrices"};
// What the kernels take of one workgroup. RDNA2, Xe and Apple's GPUs all have at least that.
constexpr uint32_t kNeededThreads = 256, kNeededSharedBytes = 32 * kKiB;
// Kernels count the bytes of one allocation in 32 bits.
constexpr size_t kAddressableBytes = 4 * kGiB - kMiB;

// All that a driver says of a GPU with Vulkan 1.2 or later.
class Inquiry {
 public:
  Inquiry(const Instance& vk, VkPhysicalDevice handle, uint32_t api_version)
      : vk_(vk), handle_(handle), extensions_(list_of<VkExtensionProperties>([&](uint32_t* count, auto* items) {
          vk.EnumerateDeviceExtensionProperties(handle, nullptr, count, items);
        })) {
    chain(properties_, properties_11_);
    chain(properties_, properties_12_);
    chain(features_, features_12_);
    if (api_version >= VK_API_VERSION_1_3) {
      chain(properties_, properties_13_);
      chain(features_, features_13_);
    }
    if (has("VK_EXT_external_memory_host")) chain(properties_, imports_);
    if (has("VK_KHR_cooperative_matrix")) chain(features_, matrix_features_);
    vk.GetPhysicalDeviceProperties2(handle, &properties_);
    vk.GetPhysicalDeviceFeatures2(handle, &features_);
  }

  void describe(Adapter& adapter) const {
    const VkPhysicalDeviceProperties& basics = properties_.properties;
    adapter.driver = fmt::format("{} {}", properties_12_.driverName, properties_12_.driverInfo);
    adapter.version = fmt::format("{:x}:{:x} {:x} {:02x}", basics.vendorID, basics.deviceID, basics.driverVersion,
                                  fmt::join(basics.pipelineCacheUUID, ""));
    adapter.is_portability_subset = has("VK_KHR_portability_subset");
    describe_memory(adapter);
    adapter.most_threads = static_cast<int>(basics.limits.maxComputeWorkGroupInvocations);
    adapter.tick_nanoseconds = basics.limits.timestampComputeAndGraphics ? basics.limits.timestampPeriod : 0;
    adapter.has_dots = features_13_.shaderIntegerDotProduct != 0;
    adapter.matrices = find_matrix_shape();
    if (adapter.has_dots && properties_13_.integerDotProduct4x8BitPackedSignedAccelerated)
      adapter.best_level = Level::kDots;
    if (adapter.matrices && has_matrix_units()) adapter.best_level = Level::kMatrices;

    if (!features_12_.bufferDeviceAddress || !features_12_.timelineSemaphore) {
      adapter.problem = "its driver lacks buffer addresses or timeline semaphores";
    } else if (basics.limits.maxComputeWorkGroupInvocations < kNeededThreads ||
               basics.limits.maxComputeSharedMemorySize < kNeededSharedBytes) {
      adapter.problem = "its workgroups are too small";
    } else if (!find_queues(adapter)) {
      adapter.problem = "it has no queue that computes";
    }
  }

 private:
  bool has(std::string_view extension) const {
    return std::ranges::any_of(extensions_, [&](const auto& one) { return one.extensionName == extension; });
  }

  void describe_memory(Adapter& adapter) const {
    VkPhysicalDeviceMemoryProperties2 memory{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    const bool has_budget = has("VK_EXT_memory_budget");
    if (has_budget) chain(memory, budget);
    vk_.GetPhysicalDeviceMemoryProperties2(handle_, &memory);
    adapter.memory = memory.memoryProperties;
    for (uint32_t index = 0; index < adapter.memory.memoryHeapCount; ++index) {
      const VkMemoryHeap heap = adapter.memory.memoryHeaps[index];
      const size_t free = has_budget ? subtract_or_zero(budget.heapBudget[index], budget.heapUsage[index]) : heap.size;
      if (adapter.shares_memory() && is_mappable(adapter, index)) {
        adapter.memory_bytes += heap.size;
        adapter.free_bytes += free;
      } else if (!adapter.shares_memory() && (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 &&
                 heap.size > adapter.memory_bytes) {
        adapter.memory_bytes = heap.size;
        adapter.free_bytes = free;
      }
    }
    adapter.most_allocation_bytes = std::min<size_t>(kAddressableBytes, properties_11_.maxMemoryAllocationSize);
    if (properties_13_.maxBufferSize > 0)
      adapter.most_allocation_bytes = std::min<size_t>(adapter.most_allocation_bytes, properties_13_.maxBufferSize);
    // AMD's kernel driver looks up all imported pages again for each submission.
    if (properties_.properties.vendorID != kAmd && !adapter.is_portability_subset)
      adapter.import_alignment = imports_.minImportedHostPointerAlignment;
  }

  static bool is_mappable(const Adapter& adapter, uint32_t heap) {
    return std::ranges::any_of(std::span(adapter.memory.memoryTypes, adapter.memory.memoryTypeCount), [&](auto type) {
      return type.heapIndex == heap && (type.propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) != 0;
    });
  }

  bool find_queues(Adapter& adapter) const {
    const auto families = list_of<VkQueueFamilyProperties>(
        [&](uint32_t* count, auto* items) { vk_.GetPhysicalDeviceQueueFamilyProperties(handle_, count, items); });
    const auto find = [&](VkQueueFlags wanted, VkQueueFlags unwanted) -> std::optional<uint32_t> {
      for (uint32_t index = 0; index < families.size(); ++index) {
        if ((families[index].queueFlags & (wanted | unwanted)) == wanted) return index;
      }
      return std::nullopt;
    };
    // A queue that does not draw leaves the desktop its turn.
    std::optional<uint32_t> compute = find(VK_QUEUE_COMPUTE_BIT, VK_QUEUE_GRAPHICS_BIT);
    if (!compute) compute = find(VK_QUEUE_COMPUTE_BIT, 0);
    adapter.compute_family = compute.value_or(0);
    if (!adapter.shares_memory())
      adapter.copy_family =
          find(VK_QUEUE_TRANSFER_BIT, ~VkQueueFlags{VK_QUEUE_TRANSFER_BIT | VK_QUEUE_SPARSE_BINDING_BIT});
    return compute.has_value();
  }

  // The largest that the kernels' tiles divide into. Only these kernels depend on a subgroup's size, so they fix it.
  std::optional<MatrixShape> find_matrix_shape() const {
    if (!matrix_features_.cooperativeMatrix || !features_12_.shaderFloat16 ||
        !features_12_.vulkanMemoryModelDeviceScope || !features_13_.subgroupSizeControl ||
        !features_13_.computeFullSubgroups ||
        (properties_13_.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0)
      return std::nullopt;
    // Intel's matrix units work at its smallest size.
    const uint32_t wanted = properties_.properties.vendorID == kIntel ? 0 : 32;
    const int subgroup =
        static_cast<int>(std::clamp(wanted, properties_13_.minSubgroupSize, properties_13_.maxSubgroupSize));
    if (static_cast<uint32_t>(kTileThreads / subgroup) > properties_13_.maxComputeWorkgroupSubgroups)
      return std::nullopt;
    const auto offers =
        list_of([&](uint32_t* count,
                    auto* items) { vk_.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(handle_, count, items); },
                VkCooperativeMatrixPropertiesKHR{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
    const auto volume = [](MatrixShape shape) { return shape.tokens * shape.rows * shape.columns; };
    std::optional<MatrixShape> best;
    for (const VkCooperativeMatrixPropertiesKHR& offer : offers) {
      const MatrixShape shape{static_cast<int>(offer.MSize), static_cast<int>(offer.NSize),
                              static_cast<int>(offer.KSize), subgroup};
      const bool has_types = offer.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && offer.BType == offer.AType &&
                             offer.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && offer.ResultType == offer.CType;
      const auto is_8_or_16 = [](int size) { return size == 8 || size == 16; };
      // A subgroup takes as many rows as it has threads.
      const bool fits =
          is_8_or_16(shape.tokens) && is_8_or_16(shape.rows) && is_8_or_16(shape.columns) && shape.rows <= subgroup;
      if (has_types && fits && offer.scope == VK_SCOPE_SUBGROUP_KHR && (!best || volume(shape) > volume(*best)))
        best = shape;
    }
    return best;
  }

  // Some drivers emulate cooperative matrices, and Intel's first units are slower with them than with dots.
  bool has_matrix_units() const {
    switch (properties_.properties.vendorID) {
      case kNvidia: return properties_12_.driverID == VK_DRIVER_ID_NVIDIA_PROPRIETARY;
      // RADV offers them only where they are real. Dots of mixed signs came with the same generation, RDNA3.
      case kAmd:
        return properties_12_.driverID == VK_DRIVER_ID_MESA_RADV ||
               properties_13_.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
      case kIntel: return properties_13_.minSubgroupSize >= 16;  // From Xe2 on.
      default: return false;
    }
  }

  const Instance& vk_;
  VkPhysicalDevice handle_;
  std::vector<VkExtensionProperties> extensions_;
  VkPhysicalDeviceProperties2 properties_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties properties_11_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills in its id.
  VkPhysicalDeviceVulkan12Properties properties_12_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties properties_13_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceExternalMemoryHostPropertiesEXT imports_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
  VkPhysicalDeviceFeatures2 features_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan12Features features_12_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features features_13_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix_features_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
};

GpuKind kind_of(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return GpuKind::kSoftware;
  return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? GpuKind::kDiscrete : GpuKind::kIntegrated;
}

}  // namespace

const char* name_of(Level level) { return kLevelNames[static_cast<int>(level)]; }

Level Adapter::choose_level() const {
  const std::string wanted = environment("SLUICE_VULKAN_KERNELS");
  if (wanted.empty()) return best_level;
  const auto found = std::ranges::find(kLevelNames, wanted);
  if (found == kLevelNames.end()) fail("SLUICE_VULKAN_KERNELS must be plain, dots or matrices, not '{:.80}'", wanted);
  const auto level = static_cast<Level>(found - kLevelNames.begin());
  if ((level == Level::kDots && !has_dots) || (level == Level::kMatrices && !matrices))
    fail("{} cannot run the kernels that SLUICE_VULKAN_KERNELS={} asks for", name, wanted);
  return level;
}

std::vector<Adapter> list_adapters(const Instance& vk) {
  std::vector<Adapter> adapters;
  for (VkPhysicalDevice handle : list_of<VkPhysicalDevice>(
           [&](uint32_t*count, auto*items) { vk.EnumeratePhysicalDevices(vk.handle(), count, items); })) {
    VkPhysicalDeviceProperties basics{};
    vk.GetPhysicalDeviceProperties(handle, &basics);
    Adapter& adapter = adapters.emplace_back(Adapter{
        .handle = handle, .vendor = basics.vendorID, .name = basics.deviceName, .kind = kind_of(basics.deviceType)});
    if (basics.apiVersion < VK_API_VERSION_1_2 || !vk.GetPhysicalDeviceProperties2) {
      adapter.problem = "its driver is older than Vulkan 1.2";
    } else {
      Inquiry(vk, handle, basics.apiVersion).describe(adapter);
    }
  }
  // NVIDIA's driver is unloaded with the last instance, and after about 30 times it can no longer be loaded. A server
  // opens the GPU for each model that it loads, so one instance stays.
  if (std::ranges::find(adapters, kNvidia, &Adapter::vendor) != adapters.end()) {
    [[maybe_unused]] static const Instance* const kept = new Instance();
  }
  return adapters;
}

}  // namespace sluice::vulkan
