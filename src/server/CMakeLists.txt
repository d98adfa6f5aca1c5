add_library(sluice_server STATIC field.cpp http.cpp request_options.cpp routes.cpp stamps.cpp)
target_link_libraries(sluice_server PUBLIC sluice_service)
target_compile_definitions(sluice_server PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
# This code waits for the model, so it is compiled quickly rather than well.
target_compile_options(sluice_server PRIVATE -O1)

# The other APIs.
