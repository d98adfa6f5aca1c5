#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/registry.h"
#include "backend/vulkan/instance.h"

namespace sluice::vulkan {

constexpr uint32_t kAmd = 0x1002, kIntel = 0x8086, kNvidia = 0x10DE;

// The arithmetic of quantised matrices, and of a prompt's attention. Each level may use those before it.
enum class Level : uint8_t { kPlain, kDots, kMatrices };

const char* name_of(Level level);

// Of a cooperative product with F16 factors and F32 sums.
struct MatrixShape {
  int tokens = 0;
  int rows = 0;
  int columns = 0;
  int subgroup_size = 0;
};

// A GPU as its driver describes it, before it is opened.
struct Adapter {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  uint32_t vendor = 0;
  std::string name;
  std::string driver;
  std::string version;  // Differs between any two models of GPU, and any two builds of a driver.
  GpuKind kind = GpuKind::kDiscrete;
  std::string problem;  // Why it cannot be used, if so.

  VkPhysicalDeviceMemoryProperties memory{};
  size_t memory_bytes = 0;  // Of the heaps that buffers go to.
  size_t free_bytes = 0;
  size_t most_allocation_bytes = 0;
  size_t import_alignment = 0;  // 0 if the host's pages should not be imported.
  bool is_portability_subset = false;

  uint32_t compute_family = 0;
  std::optional<uint32_t> copy_family;  // Of queues that copy beside the computation.

  int most_threads = 0;        // In a workgroup.
  float tick_nanoseconds = 0;  // Of its timestamps, or 0 if it has none.

  bool has_dots = false;
  std::optional<MatrixShape> matrices;
  Level best_level = Level::kPlain;  // A driver may offer more than the hardware does well.

  bool shares_memory() const { return kind != GpuKind::kDiscrete; }
  // The best, or the one that SLUICE_VULKAN_KERNELS names. Fails if the GPU lacks that.
  Level choose_level() const;
};

// In the loader's order.
std::vector<Adapter> list_adapters(const Instance& vk);

}  // namespace sluice::vulkan
