# For CMAKE_PROJECT_INCLUDE. Compiles all but the kernels, the model and the expert store without
# optimisation, and with a precompiled header.
function(compile_quickly)
  set(options -O0 -fPIC -pthread)
  # A target of its own, since a macro that only the header's owner defines would make it useless to the others.
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
  add_library(precompiled OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
  target_link_libraries(precompiled PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
  target_compile_options(precompiled PRIVATE ${options})
  target_precompile_headers(precompiled PRIVATE ${PROJECT_SOURCE_DIR}/.ci/precompiled.h)
  foreach(target sluice_text sluice_formats sluice_grammar sluice_chat sluice_engine sluice_service sluice_hub
                 sluice_requests sluice_server sluice_terminal_chat sluice)
    target_compile_options(${target} PRIVATE ${options})
    target_precompile_headers(${target} REUSE_FROM precompiled)
  endforeach()
endfunction()
cmake_language(DEFER CALL compile_quickly)
