#pragma once

#include <span>

#include "backend/vulkan/context.h"
#include "backend/vulkan/kernel_arguments.h"

namespace sluice::vulkan {

// Who writes and reads some memory. The host reaches all but a discrete GPU's kDevice.
enum class Use : uint8_t {
  kDevice,    // Weights, caches and activations.
  kTables,    // The host writes a little, and many workgroups read it.
  kUpload,    // The host writes, and a copy reads.
  kReadback,  // The host reads.
};

// One allocation of the driver's, with a Vulkan buffer over all of it. No queued work may use it when it is destroyed.
class Allocation {
 public:
  Allocation(const Context& context, size_t bytes, Use use);
  // Lets copies reach the host's own pages. Fails if the driver refuses them.
  Allocation(const Context& context, std::span<std::byte> pages);

  size_t bytes() const { return bytes_; }
  VkBuffer buffer() const { return buffer_; }
  Address address() const { return address_; }
  std::byte* mapped() const { return mapped_; }
  // Otherwise the host writes at full speed, but reads a hundred times slower.
  bool is_cached() const { return is_cached_; }

 private:
  VkMemoryRequirements create_buffer(const Context& context, VkBufferUsageFlags usage, const void* extension);

  size_t bytes_;
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  Address address_ = 0;
  std::byte* mapped_ = nullptr;
  bool is_cached_ = false;
};

// The rest of an allocation from some byte on.
struct Extent {
  const Allocation* allocation = nullptr;
  size_t offset = 0;

  size_t bytes() const { return allocation->bytes() - offset; }
  Address address() const { return allocation->address() + offset; }
  std::byte* mapped() const { return allocation->mapped() + offset; }
};

}  // namespace sluice::vulkan
