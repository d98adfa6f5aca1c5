# For CMAKE_PROJECT_INCLUDE. Compiles most folders as one file each, and optimises only where the tests spend their time.

# These share a private name with a neighbour. If the compiler reports a redefinition, add the file here.
set(compiled_alone
  src/base/termination src/cli/chat/markdown_spans src/cli/source_errors src/formats/config src/formats/gguf/tower_file
  src/formats/peers/flash_moe src/formats/peers/splash src/server/anthropic src/server/ollama_request
  src/server/response_writer src/server/system_one src/text/jinja/filters src/text/jinja/methods src/text/jinja/strings
  src/vision/jpeg src/vision/kernels_scalar src/vision/png tests/engine/scheduler_test)
list(TRANSFORM compiled_alone REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.cpp")

function(compile_quickly)
  set(seldom_run sluice_formats sluice_service sluice_hub sluice_requests sluice_server sluice_terminal_chat sluice)
  set(often_run sluice_base sluice_experts sluice_model sluice_draft sluice_vision sluice_text sluice_grammar sluice_chat
                sluice_engine)
  set_property(TARGET ${seldom_run} APPEND PROPERTY COMPILE_OPTIONS -O0)
  set_property(TARGET ${often_run} APPEND PROPERTY COMPILE_OPTIONS -O1)

  set(joined ${seldom_run} ${often_run} base_tests chat_tests engine_tests fuzz_tests grammar_tests text_tests)
  set_target_properties(${joined} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  set_source_files_properties(${compiled_alone} TARGET_DIRECTORY ${joined} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
cmake_language(DEFER CALL compile_quickly)
