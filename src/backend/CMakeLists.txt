# What the back ends share, and above them the registry, which is all that the other folders link.
add_library(sluice_operands STATIC addresses.cpp device_notes.cpp gpu_choice.cpp ops.cpp)
target_link_libraries(sluice_operands PUBLIC sluice_layout)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(vulkan)
add_library(sluice_backend STATIC readback.cpp registry.cpp trial.cpp)
set_target_properties(sluice_operands sluice_backend PROPERTIES UNITY_BUILD ${SLUICE_UNITY})
target_link_libraries(sluice_backend PUBLIC sluice_operands PRIVATE sluice_cpu sluice_cuda sluice_vulkan)
