find_package(Boost 1.81 REQUIRED CONFIG)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)

add_library(sluice_server STATIC
  call.cpp connection.cpp connection_pool.cpp field.cpp guards.cpp http.cpp metered_service.cpp openai.cpp
  openai_request.cpp request_body.cpp request_memory.cpp request_options.cpp routes.cpp server.cpp session_store.cpp
  stamps.cpp status.cpp)
target_link_libraries(sluice_server PUBLIC sluice_service PRIVATE Boost::headers PkgConfig::crypto)
target_compile_definitions(sluice_server PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
# This code waits for the model, so it is compiled quickly rather than well.
target_compile_options(sluice_server PRIVATE -O1)

# The other APIs.
target_sources(sluice_server PRIVATE anthropic.cpp anthropic_request.cpp)
target_sources(sluice_server PRIVATE response_store.cpp response_writer.cpp responses.cpp responses_request.cpp responses_tools.cpp)

# Ollama's API and the judges.
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
target_sources(sluice_server PRIVATE judge.cpp judgments.cpp ollama.cpp ollama_request.cpp sha256.cpp system_one.cpp)
target_link_libraries(sluice_server PRIVATE PkgConfig::crypto)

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
target_sources(sluice_server PRIVATE page.cpp ${page_source})
