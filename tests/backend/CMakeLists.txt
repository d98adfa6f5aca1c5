add_unit_tests(backend LIBRARIES sluice_model)
if(VULKAN_HEADERS AND LINUX)
  add_subdirectory(../fake_gpu fake_gpu)
endif()
