# For tests/e2e/test_vulkan.py, which finds it beside the sluice program.
add_library(fake_gpu SHARED EXCLUDE_FROM_ALL loader.cpp)
target_include_directories(fake_gpu SYSTEM PRIVATE ${VULKAN_HEADERS})
target_compile_options(fake_gpu PRIVATE -O0)
target_link_libraries(fake_gpu PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(fake_gpu PROPERTIES OUTPUT_NAME vulkan SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_gpu)
