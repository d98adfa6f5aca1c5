add_unit_tests(fuzz SOURCES findings_test.cpp model_target.cpp targets.cpp LIBRARIES sluice_server)
target_compile_definitions(fuzz_tests PRIVATE SLUICE_FINDINGS="${PROJECT_SOURCE_DIR}/tests/data/fuzz")

if(SLUICE_SANITIZE MATCHES fuzzer-no-link)
  # Linking sluice_server would first compile the whole engine.
  set(readers anthropic_request field http image_parts image_shelf ollama_request openai_request request_body request_memory request_options
              responses_request responses_tools)
  list(TRANSFORM readers REPLACE ".+" ${PROJECT_SOURCE_DIR}/src/server/\\0.cpp)
  add_executable(fuzzer fuzzer.cpp model_target.cpp targets.cpp ${readers})
  target_link_libraries(fuzzer PRIVATE sluice_chat sluice_formats)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(fuzzer PRIVATE SLUICE_DEMO_CHECKPOINT="${PROJECT_SOURCE_DIR}/models/demo")
  target_compile_options(fuzzer PRIVATE -O1)
endif()
