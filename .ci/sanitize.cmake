# For CMAKE_PROJECT_INCLUDE. A quick build whose kernels are not instrumented: unrolled as they are, each
# instruction set would take the compiler over five minutes.
include(${CMAKE_CURRENT_LIST_DIR}/quick_build.cmake)

function(leave_kernels_alone)
  file(GLOB kernels src/backend/cpu/kernels_*.cpp src/vision/kernels_*.cpp)
  set_property(SOURCE ${kernels} TARGET_DIRECTORY sluice_cpu sluice_vision APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endfunction()
cmake_language(DEFER CALL leave_kernels_alone)
