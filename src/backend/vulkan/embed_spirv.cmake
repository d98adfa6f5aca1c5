# Adds the definition of shader_files() to sluice_vulkan. It is written while configuring, so that the checks which only
# compile find it there.
file(GLOB shaders CONFIGURE_DEPENDS spirv/*.spv)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shaders})
set(entries "")
foreach(path IN LISTS shaders)
  cmake_path(GET path STEM name)
  file(READ "${path}" hex HEX)
  string(APPEND entries "      {\"${name}\", \"${hex}\"sv},\n")
endforeach()
file(CONFIGURE OUTPUT shader_files.cpp @ONLY CONTENT "#include \"backend/vulkan/shader_files.h\"

std::span<const sluice::vulkan::ShaderFile> sluice::vulkan::shader_files() {
  using namespace std::string_view_literals;
  static constexpr ShaderFile kFiles[] = {
@entries@  };
  return kFiles;
}
")
target_sources(sluice_vulkan PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/shader_files.cpp)
