find_package(Boost 1.81 REQUIRED CONFIG)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)

# The chat page.
find_file(SLUICE_MARKED_JS marked.min.js PATHS /usr/share/javascript/marked /usr/local/share/javascript/marked)
if(NOT SLUICE_MARKED_JS)
  message(FATAL_ERROR "The chat page needs marked 4: install libjs-marked, or set SLUICE_MARKED_JS to a marked.min.js")
endif()
file(GLOB page_files CONFIGURE_DEPENDS web/*.html web/*.css web/*.js web/*.svg)
list(APPEND page_files ${SLUICE_MARKED_JS})
set(page_source ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
add_custom_command(
  OUTPUT ${page_source}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page_source} "-DFILES=${page_files}" -P embed_files.cmake
  DEPENDS ${page_files} embed_files.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Embedding the chat page"
  VERBATIM)

# What reads a request needs no engine, so the fuzzer can link it alone.
add_library(sluice_requests STATIC
  anthropic_request.cpp field.cpp http.cpp image_parts.cpp image_shelf.cpp multipart.cpp ollama_request.cpp
  openai_request.cpp request_body.cpp request_memory.cpp request_options.cpp responses_request.cpp responses_tools.cpp)
target_link_libraries(sluice_requests PUBLIC sluice_chat sluice_formats PRIVATE Boost::headers)

add_library(sluice_server STATIC
  anthropic.cpp call.cpp connection.cpp connection_pool.cpp guards.cpp judge.cpp judgments.cpp logprobs.cpp
  metered_service.cpp ollama.cpp openai.cpp openai_answer.cpp page.cpp response_store.cpp response_writer.cpp
  responses.cpp routes.cpp server.cpp session_store.cpp stamps.cpp status.cpp system_one.cpp ${page_source})
target_link_libraries(sluice_server PUBLIC sluice_requests sluice_service PRIVATE Boost::headers PkgConfig::crypto)
target_compile_definitions(sluice_server PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")

# This code waits for the model, so it is compiled quickly rather than well.
target_compile_options(sluice_requests PRIVATE -O1)
target_compile_options(sluice_server PRIVATE -O1)
