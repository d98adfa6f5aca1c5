# For CMAKE_PROJECT_INCLUDE. Compiles all but the kernels, the model and the expert store without
# optimisation, and with a precompiled header.
function(compile_quickly)
  set(first sluice_text)
  target_precompile_headers(${first} PRIVATE ${PROJECT_SOURCE_DIR}/.ci/precompiled.h)
  foreach(target ${first} sluice_formats sluice_grammar sluice_chat sluice_engine sluice_service sluice_hub
                 sluice_server sluice_terminal_chat sluice)
    target_compile_options(${target} PRIVATE -O0 -fPIC -pthread)
    if(NOT target STREQUAL first)
      target_precompile_headers(${target} REUSE_FROM ${first})
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL compile_quickly)
