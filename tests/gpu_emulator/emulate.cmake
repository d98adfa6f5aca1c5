# Makes sluice_cuda's kernels plain C++, on this folder's headers in place of NVIDIA's.
find_package(Boost REQUIRED COMPONENTS context)
set(emulator ${CMAKE_CURRENT_LIST_DIR})
target_sources(sluice_cuda PRIVATE ${emulator}/device_memory.cpp ${emulator}/races.cpp ${emulator}/runtime.cpp ${emulator}/threads.cpp)
target_include_directories(sluice_cuda BEFORE PRIVATE ${emulator})
target_link_libraries(sluice_cuda PRIVATE Boost::context)

# A GPU faults on a misaligned vector.
set(kernel_options -fvect-cost-model=dynamic -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error -fno-strict-aliasing -Wno-sign-compare -Wno-unknown-pragmas)
# Only the calls are wanted, which races.cpp takes.
if(NOT SLUICE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND kernel_options -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
  set_source_files_properties(${emulator}/races.cpp PROPERTIES COMPILE_DEFINITIONS SLUICE_WATCHES_KERNELS)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND kernel_options -march=x86-64-v3)
endif()
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${kernel_options}")
