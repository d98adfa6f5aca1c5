# Only Vulkan's headers are needed. The loader is opened at run time, and the repository has the shaders compiled.
find_path(VULKAN_HEADERS vulkan/vulkan_core.h)
if(VULKAN_HEADERS)
  add_folder_library(sluice_vulkan EXCEPT "without_")
  include(embed_spirv.cmake)
  target_include_directories(sluice_vulkan SYSTEM PUBLIC ${VULKAN_HEADERS})
  # It only records commands, and most of them once.
  target_compile_options(sluice_vulkan PRIVATE -O1)
else()
  message(WARNING "Building without Vulkan, whose headers are missing")
  add_library(sluice_vulkan STATIC without_vulkan.cpp)
endif()
target_link_libraries(sluice_vulkan PUBLIC sluice_operands)
