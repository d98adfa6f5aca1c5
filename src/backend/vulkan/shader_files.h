#pragma once

#include <span>
#include <string_view>

namespace sluice::vulkan {

struct ShaderFile {
  std::string_view name;
  std::string_view hex;  // Two digits for each byte of its SPIR-V.
};

// The files of spirv/, which the build puts into the program.
std::span<const ShaderFile> shader_files();

}  // namespace sluice::vulkan
