# The PDF reader's own program has this file, so no library does.
set(stream_check ${PROJECT_SOURCE_DIR}/src/documents/helper/stream_check.cpp)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)

add_unit_tests(fuzz EXCEPT fuzzer LIBRARIES sluice_cli PkgConfig::zlib)
target_sources(fuzz_tests PRIVATE ${stream_check})
target_compile_definitions(fuzz_tests PRIVATE SLUICE_FINDINGS="${PROJECT_SOURCE_DIR}/tests/data/fuzz")

if(SLUICE_SANITIZE MATCHES fuzzer-no-link)
  add_executable(fuzzer ${stream_check})
  add_folder_sources(fuzzer EXCEPT _test)
  target_link_libraries(fuzzer PRIVATE sluice_cli PkgConfig::zlib)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(fuzzer PRIVATE SLUICE_DEMO_CHECKPOINT="${PROJECT_SOURCE_DIR}/models/demo")
  target_compile_options(fuzzer PRIVATE -O1)
  # No target runs a model. Optimised and sanitized, the kernels alone would take longer to compile than all the rest.
  foreach(library IN ITEMS sluice_cpu sluice_experts sluice_model sluice_draft sluice_engine sluice_quantize)
    skip_optimisation(${library})
  endforeach()
  target_compile_options(sluice_cpu PRIVATE -fno-sanitize=all)
endif()
