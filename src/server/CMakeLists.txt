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
