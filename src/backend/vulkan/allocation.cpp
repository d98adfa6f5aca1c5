#include "backend/vulkan/allocation.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace sluice::vulkan {
namespace {

constexpr VkBufferUsageFlags kCopied = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

// The memory types to try, the best first. A heap that is full passes the allocation on to the next.
std::vector<uint32_t> rank_types(const Adapter& adapter, Use use, uint32_t allowed) {
  const VkMemoryPropertyFlags needed = use == Use::kDevice && !adapter.shares_memory() ? kLocal : kMapped;
  const VkMemoryPropertyFlags wanted = needed | (use == Use::kReadback ? kCached : use == Use::kUpload ? 0 : kLocal);
  const auto flags_of = [&](uint32_t type) { return adapter.memory.memoryTypes[type].propertyFlags; };
  std::vector<uint32_t> types;
  for (uint32_t type = 0; type < adapter.memory.memoryTypeCount; ++type) {
    const bool is_ordinary = (flags_of(type) & ~(kLocal | kMapped | kCached)) == 0;
    if ((allowed >> type & 1) != 0 && is_ordinary && (flags_of(type) & needed) == needed) types.push_back(type);
  }
  std::ranges::stable_sort(types, {}, [&](uint32_t type) {
    return std::pair(std::popcount(wanted & ~flags_of(type)), std::popcount(flags_of(type) & ~wanted));
  });
  return types;
}

}  // namespace

Allocation::Allocation(const Context& context, size_t bytes, Use use)
    : bytes_(bytes), memory_(context, context.vk.FreeMemory), buffer_(context, context.vk.DestroyBuffer) {
  const Instance& vk = context.vk;
  const Adapter& adapter = context.adapter;
  if (bytes > adapter.most_allocation_bytes) {
    fail("{} cannot allocate {} in one piece, but only {}; pass a smaller --chunk, or --device cpu", adapter.name,
         describe_size(bytes), describe_size(adapter.most_allocation_bytes));
  }
  const VkMemoryRequirements needs = create_buffer(
      context, kCopied | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT, nullptr);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (const uint32_t type : rank_types(adapter, use, needs.memoryTypeBits)) {
    const VkMemoryType& about = adapter.memory.memoryTypes[type];
    if (needs.size > adapter.memory.memoryHeaps[about.heapIndex].size) continue;
    result = memory_.create(vk.AllocateMemory,
                            VkMemoryAllocateInfo{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, type});
    is_cached_ = (about.propertyFlags & kCached) != 0;
    if (result == VK_SUCCESS) break;
  }
  check(result, "allocating memory");
  check(vk.BindBufferMemory(context.device, buffer_, memory_, 0), "allocating memory");
  const VkBufferDeviceAddressInfo info{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer_};
  address_ = vk.GetBufferDeviceAddress(context.device, &info);
  if (use == Use::kDevice && !adapter.shares_memory()) return;
  void* mapped = nullptr;
  check(vk.MapMemory(context.device, memory_, 0, VK_WHOLE_SIZE, 0, &mapped), "allocating memory");
  mapped_ = static_cast<std::byte*>(mapped);
}

Allocation::Allocation(const Context& context, std::span<std::byte> pages)
    : bytes_(pages.size()),
      memory_(context, context.vk.FreeMemory),
      buffer_(context, context.vk.DestroyBuffer),
      mapped_(pages.data()),
      is_cached_(true) {
  const Instance& vk = context.vk;
  constexpr auto kKind = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
  VkMemoryHostPointerPropertiesEXT about{VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
  check(vk.GetMemoryHostPointerPropertiesEXT(context.device, kKind, pages.data(), &about), "pinning memory");
  const VkExternalMemoryBufferCreateInfo external{VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, nullptr, kKind};
  const VkMemoryRequirements needs = create_buffer(context, kCopied, &external);
  const std::vector<uint32_t> types =
      rank_types(context.adapter, Use::kReadback, needs.memoryTypeBits & about.memoryTypeBits);
  if (types.empty() || needs.size > bytes_) fail("Vulkan has no kind of memory for the host's pages");
  const VkImportMemoryHostPointerInfoEXT source{VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, nullptr, kKind,
                                                pages.data()};
  check(memory_.create(vk.AllocateMemory,
                       VkMemoryAllocateInfo{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &source, bytes_, types[0]}),
        "pinning memory");
  check(vk.BindBufferMemory(context.device, buffer_, memory_, 0), "pinning memory");
}

VkMemoryRequirements Allocation::create_buffer(const Context& context, VkBufferUsageFlags usage,
                                               const void* extension) {
  const Adapter& adapter = context.adapter;
  const std::array families{adapter.compute_family, adapter.copy_family.value_or(0)};
  const VkBufferCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .pNext = extension,
      .size = bytes_,
      .usage = usage,
      .sharingMode = adapter.copy_family ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE,
      .queueFamilyIndexCount = adapter.copy_family ? 2U : 1U,
      .pQueueFamilyIndices = families.data()};
  check(buffer_.create(context.vk.CreateBuffer, info), "allocating memory");
  VkMemoryRequirements needs{};
  context.vk.GetBufferMemoryRequirements(context.device, buffer_, &needs);
  return needs;
}

}  // namespace sluice::vulkan
