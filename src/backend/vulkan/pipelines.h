#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string_view>

#include "backend/vulkan/context.h"

namespace sluice::vulkan {

// The least that Vulkan promises for push constants.
constexpr uint32_t kMostArgumentBytes = 128;

// A shader of shaders/, with its specialisation constants by number.
struct Kernel {
  std::string_view shader;
  std::array<int32_t, 13> constants{};
  int subgroup_size = 0;  // 0 leaves it to the driver.

  auto operator<=>(const Kernel&) const = default;
};

// For a kernel on cooperative matrices: sets the constants of shaders/matrices.glsl.
Kernel with_matrix_shape(Kernel kernel, const MatrixShape& shape);

// Changes with any shader.
uint64_t checksum_of_shaders();

// Has the driver compile each kernel when it is first used, and keeps the results in a file for later runs.
class Pipelines {
 public:
  // With an empty folder, nothing is kept.
  Pipelines(const Context& context, const std::filesystem::path& folder);
  Pipelines(const Pipelines&) = delete;
  Pipelines& operator=(const Pipelines&) = delete;
  ~Pipelines();

  VkPipelineLayout layout() const { return layout_; }
  VkPipeline get(const Kernel& kernel);
  // If there is something new. A failure only costs the next run some time.
  void save() noexcept;

 private:
  VkPipeline compile(const Kernel& kernel) const;

  const Context& context_;
  std::filesystem::path file_;
  Owned<VkPipelineLayout> layout_;
  Owned<VkPipelineCache> cache_;
  std::map<Kernel, VkPipeline> pipelines_;
  size_t saved_pipelines_ = 0;
  size_t saved_bytes_ = 0;
};

}  // namespace sluice::vulkan
