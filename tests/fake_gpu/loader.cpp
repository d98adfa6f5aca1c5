// Stands in for Vulkan's loader, and passes every call on to the real one, which FAKE_GPU_LOADER names. On the way it
// makes lavapipe look like a GPU, and counts what the program asks of it.
//
// - FAKE_GPU_KIND is discrete, integrated, or uncached: integrated, with memory that the host reads slowly.
// - FAKE_GPU_VENDOR is its maker's PCI number, in decimal.
// - FAKE_GPU_HEAP is the bytes of its memory, and FAKE_GPU_ALLOCATION the most of one allocation.
// - FAKE_GPU_FAULT is idle to drop every kernel, flat to drop those with a third dimension, such as attention, invalid
//   to make a call that the validation layers must catch, or no-import to refuse the host's pages.
// - FAKE_GPU_REPORT is a file that gets the counts as JSON when the device is closed.
//
// While the working folder has a file called device-is-lost, submissions fail.

#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

namespace {

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

size_t size_setting(const char* name) {
  return setting(name).empty() ? SIZE_MAX : std::stoull(std::string(setting(name)));
}

bool has_fault(std::string_view fault) { return setting("FAKE_GPU_FAULT") == fault; }

template <class Wanted>
Wanted* find_in_chain(const void* first, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(const_cast<void*>(first));
  while (link && link->sType != type) link = link->pNext;
  return reinterpret_cast<Wanted*>(link);
}

std::map<std::string, PFN_vkVoidFunction> real_functions;
#define REAL(name) reinterpret_cast<PFN_##name>(real_functions.at(#name))

std::map<VkDeviceMemory, size_t> allocations;
size_t held_bytes = 0, peak_bytes = 0, imports = 0, submissions = 0, dispatches = 0, loaded_cache_bytes = 0;

void disguise(VkPhysicalDeviceProperties& properties) {
  if (!setting("FAKE_GPU_VENDOR").empty()) properties.vendorID = size_setting("FAKE_GPU_VENDOR");
  if (const std::string_view kind = setting("FAKE_GPU_KIND"); !kind.empty()) {
    properties.deviceType =
        kind == "discrete" ? VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU : VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  }
}

void get_properties(VkPhysicalDevice gpu, VkPhysicalDeviceProperties* properties) {
  REAL(vkGetPhysicalDeviceProperties)(gpu, properties);
  disguise(*properties);
}

void get_all_properties(VkPhysicalDevice gpu, VkPhysicalDeviceProperties2* all) {
  REAL(vkGetPhysicalDeviceProperties2)(gpu, all);
  disguise(all->properties);
  if (auto* limits = find_in_chain<VkPhysicalDeviceVulkan11Properties>(
          all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES))
    limits->maxMemoryAllocationSize =
        std::min<size_t>(limits->maxMemoryAllocationSize, size_setting("FAKE_GPU_ALLOCATION"));
}

void get_memory(VkPhysicalDevice gpu, VkPhysicalDeviceMemoryProperties2* all) {
  REAL(vkGetPhysicalDeviceMemoryProperties2)(gpu, all);
  if (setting("FAKE_GPU_KIND") == "uncached")
    all->memoryProperties.memoryTypes[0].propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  VkDeviceSize& heap = all->memoryProperties.memoryHeaps[0].size;
  heap = std::min<size_t>(heap, size_setting("FAKE_GPU_HEAP"));
  if (auto* budget = find_in_chain<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
          all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT)) {
    budget->heapBudget[0] = heap;
    budget->heapUsage[0] = held_bytes;
  }
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* callbacks,
                  VkDeviceMemory* memory) {
  if (find_in_chain<void>(info, VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT)) {
    if (has_fault("no-import")) return VK_ERROR_INVALID_EXTERNAL_HANDLE;
    ++imports;
    return REAL(vkAllocateMemory)(device, info, callbacks, memory);
  }
  if (held_bytes + info->allocationSize > size_setting("FAKE_GPU_HEAP") ||
      info->allocationSize > size_setting("FAKE_GPU_ALLOCATION"))
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  const VkResult result = REAL(vkAllocateMemory)(device, info, callbacks, memory);
  if (result == VK_SUCCESS)
    peak_bytes = std::max(peak_bytes, held_bytes += allocations[*memory] = info->allocationSize);
  return result;
}

void release(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* callbacks) {
  if (const auto entry = allocations.extract(memory)) held_bytes -= entry.mapped();
  REAL(vkFreeMemory)(device, memory, callbacks);
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* batches, VkFence fence) {
  if (access("device-is-lost", F_OK) == 0) return VK_ERROR_DEVICE_LOST;
  ++submissions;
  return REAL(vkQueueSubmit)(queue, count, batches, fence);
}

void dispatch(VkCommandBuffer commands, uint32_t base_x, uint32_t base_y, uint32_t base_z, uint32_t x, uint32_t y,
              uint32_t z) {
  ++dispatches;
  if (has_fault("invalid")) x = UINT32_MAX, y = 0;
  if (has_fault("idle") || (has_fault("flat") && z > 1)) return;
  REAL(vkCmdDispatchBase)(commands, base_x, base_y, base_z, x, y, z);
}

VkResult create_cache(VkDevice device, const VkPipelineCacheCreateInfo* info, const VkAllocationCallbacks* callbacks,
                      VkPipelineCache* cache) {
  loaded_cache_bytes = info->initialDataSize;
  return REAL(vkCreatePipelineCache)(device, info, callbacks, cache);
}

void close_device(VkDevice device, const VkAllocationCallbacks* callbacks) {
  REAL(vkDestroyDevice)(device, callbacks);
  std::FILE* file = std::fopen(std::string(setting("FAKE_GPU_REPORT")).c_str(), "w");
  if (!file) return;
  std::fprintf(
      file, R"({"peak_bytes": %zu, "imports": %zu, "submissions": %zu, "dispatches": %zu, "loaded_cache_bytes": %zu})",
      peak_bytes, imports, submissions, dispatches, loaded_cache_bytes);
  std::fclose(file);
}

template <class Function>
PFN_vkVoidFunction untyped(Function* function) {
  return reinterpret_cast<PFN_vkVoidFunction>(function);
}

}  // namespace

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(std::string(setting("FAKE_GPU_LOADER")).c_str(), RTLD_NOW), "vkGetInstanceProcAddr"));
  static const std::map<std::string_view, PFN_vkVoidFunction> replacements{
      {"vkGetPhysicalDeviceProperties", untyped(get_properties)},
      {"vkGetPhysicalDeviceProperties2", untyped(get_all_properties)},
      {"vkGetPhysicalDeviceMemoryProperties2", untyped(get_memory)},
      {"vkAllocateMemory", untyped(allocate)},
      {"vkFreeMemory", untyped(release)},
      {"vkQueueSubmit", untyped(submit)},
      {"vkCmdDispatchBase", untyped(dispatch)},
      {"vkCreatePipelineCache", untyped(create_cache)},
      {"vkDestroyDevice", untyped(close_device)}};
  const PFN_vkVoidFunction real = find(instance, name);
  const auto replacement = replacements.find(name);
  if (replacement == replacements.end()) return real;
  real_functions[name] = real;
  return replacement->second;
}
