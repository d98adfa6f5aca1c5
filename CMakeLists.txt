cmake_minimum_required(VERSION 3.22)

# pip cannot install system packages. Name all that are missing at once, and not the first that CMake misses.
if(SKBUILD AND NOT "$ENV{SETUP}" STREQUAL 0)
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/tools/setup_packages.sh --check build RESULT_VARIABLE lacks_packages)
  if(lacks_packages)
    message(FATAL_ERROR "Install the packages named above, and run pip again. SETUP=0 in the environment skips this check.")
  endif()
endif()

project(sluice VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "Runs large Qwen mixture-of-experts models in a few GB of memory")

option(SLUICE_TESTS "Build the unit tests" ON)
option(SLUICE_CUDA "Build the CUDA back end" OFF)
option(SLUICE_GPU_EMULATOR "For tests: build the CUDA back end to run on the CPU" OFF)
option(SLUICE_UNITY "Compile each folder as one file" ON)
set(SLUICE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

# CMake sets this itself from 3.25.
string(COMPARE EQUAL ${CMAKE_SYSTEM_NAME} Linux LINUX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Without contraction, a sum rounds the same way in every tile size that the compiler makes of a kernel.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-ffp-contract=off>")
if(SLUICE_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${SLUICE_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=${SLUICE_SANITIZE})
endif()
include_directories(src)
include(cmake/folders.cmake)

if(SLUICE_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  endif()
  enable_language(CUDA)
  # Before 3.25.2, CMake does not know that nvcc has C++20.
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  find_package(CUDAToolkit 12.3 REQUIRED)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10.5 REQUIRED)

if(SLUICE_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()

foreach(folder base formats/layout backend experts model draft families formats vision documents text chat engine
               quantize service hub store api server capi terminal cli)
  add_subdirectory(src/${folder})
  if(SLUICE_TESTS AND EXISTS ${PROJECT_SOURCE_DIR}/tests/${folder}/CMakeLists.txt)
    add_subdirectory(tests/${folder})
  endif()
endforeach()
if(SLUICE_TESTS)
  add_subdirectory(tests/shared_memory)
  add_subdirectory(tests/grammar)
  add_subdirectory(tests/fuzz)
  if(LINUX)
    add_subdirectory(tests/faults)
  endif()
endif()

file(GLOB demo_checkpoint CONFIGURE_DEPENDS models/demo/*)
set(packed_demo ${PROJECT_BINARY_DIR}/share/sluice/demo)
add_custom_command(
  OUTPUT ${packed_demo}/sluice.json
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${packed_demo}
  COMMAND sluice pack ${PROJECT_SOURCE_DIR}/models/demo ${packed_demo}
  DEPENDS sluice ${demo_checkpoint}
  COMMENT "Packing the demo model")
add_custom_target(demo ALL DEPENDS ${packed_demo}/sluice.json)

add_subdirectory(packaging)
