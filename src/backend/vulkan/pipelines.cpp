#include "backend/vulkan/pipelines.h"

#include <algorithm>
#include <utility>

#include "backend/device_notes.h"
#include "backend/vulkan/shader_files.h"
#include "base/encoding/checksum.h"
#include "base/error.h"

namespace sluice::vulkan {
namespace {

std::vector<uint32_t> load_spirv(std::string_view name) {
  const auto file = std::ranges::find(shader_files(), name, &ShaderFile::name);
  if (file == shader_files().end()) throw std::logic_error(fmt::format("there is no shader called {}", name));
  std::vector<uint32_t> words(file->hex.size() / 8);
  for (size_t digit = 0; digit < file->hex.size(); ++digit) {
    const char letter = file->hex[digit];
    const uint32_t value = letter <= '9' ? letter - '0' : letter - 'a' + 10;
    words[digit / 8] |= value << 4 * (digit % 8 ^ 1);  // A word's low byte comes first, and a byte's high digit.
  }
  return words;
}

}  // namespace

Kernel with_matrix_shape(Kernel kernel, const MatrixShape& shape) {
  constexpr int kFirstConstant = 8;
  std::ranges::copy(std::array{shape.tokens, shape.rows, shape.columns, shape.subgroup_size},
                    kernel.constants.begin() + kFirstConstant);
  kernel.subgroup_size = shape.subgroup_size;
  return kernel;
}

uint64_t checksum_of_shaders() {
  RunningChecksum sum;
  for (const ShaderFile& file : shader_files()) sum.add(std::as_bytes(std::span(file.hex)));
  return sum.value();
}

Pipelines::Pipelines(const Context& context, const std::filesystem::path& folder)
    : context_(context),
      file_(note_path(folder, "pipelines", fmt::format("{} {}", context.adapter.version, checksum_of_shaders()))),
      layout_(context, context.vk.DestroyPipelineLayout),
      cache_(context, context.vk.DestroyPipelineCache) {
  const VkPushConstantRange arguments{VK_SHADER_STAGE_COMPUTE_BIT, 0, kMostArgumentBytes};
  check(layout_.create(context.vk.CreatePipelineLayout,
                       VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                  .pushConstantRangeCount = 1,
                                                  .pPushConstantRanges = &arguments}),
        "starting");
  const std::string saved = read_note(file_).value_or("");
  saved_bytes_ = saved.size();
  check(cache_.create(context.vk.CreatePipelineCache,
                      VkPipelineCacheCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                                .initialDataSize = saved.size(),
                                                .pInitialData = saved.data()}),
        "starting");
}

Pipelines::~Pipelines() {
  save();
  for (const auto& [kernel, pipeline] : pipelines_) context_.vk.DestroyPipeline(context_.device, pipeline, nullptr);
}

VkPipeline Pipelines::get(const Kernel& kernel) {
  const auto found = pipelines_.find(kernel);
  return found != pipelines_.end() ? found->second : pipelines_.emplace(kernel, compile(kernel)).first->second;
}

void Pipelines::save() noexcept try {
  if (file_.empty() || std::exchange(saved_pipelines_, pipelines_.size()) == pipelines_.size()) return;
  size_t bytes = 0;
  check(context_.vk.GetPipelineCacheData(context_.device, cache_, &bytes, nullptr), "saving kernels");
  if (bytes == saved_bytes_) return;
  std::string data(bytes, '\0');
  check(context_.vk.GetPipelineCacheData(context_.device, cache_, &bytes, data.data()), "saving kernels");
  write_note(file_, std::string_view(data).substr(0, bytes));
  saved_bytes_ = bytes;
} catch (const std::exception&) {
  // The next run compiles them again.
}

VkPipeline Pipelines::compile(const Kernel& kernel) const {
  const Instance& vk = context_.vk;
  const std::vector<uint32_t> words = load_spirv(kernel.shader);
  Owned<VkShaderModule> shader(context_, vk.DestroyShaderModule);
  check(shader.create(vk.CreateShaderModule,
                      VkShaderModuleCreateInfo{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                               sizeof(uint32_t) * words.size(), words.data()}),
        "compiling a kernel");
  std::vector<VkSpecializationMapEntry> entries(kernel.constants.size());
  for (uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, id * uint32_t{sizeof(int32_t)}, sizeof(int32_t)};
  const VkSpecializationInfo constants{static_cast<uint32_t>(entries.size()), entries.data(), sizeof kernel.constants,
                                       kernel.constants.data()};
  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .module = shader,
                                             .pName = "main",
                                             .pSpecializationInfo = &constants},
                                   .layout = layout_};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      static_cast<uint32_t>(kernel.subgroup_size)};
  if (kernel.subgroup_size > 0) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    chain(info.stage, subgroup);
  }
  VkPipeline pipeline = VK_NULL_HANDLE;
  check(vk.CreateComputePipelines(context_.device, cache_, 1, &info, nullptr, &pipeline),
        fmt::format("compiling the kernel {}", kernel.shader).c_str());
  return pipeline;
}

}  // namespace sluice::vulkan
