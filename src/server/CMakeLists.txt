find_package(Boost 1.74 REQUIRED CONFIG)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(unpackers REQUIRED IMPORTED_TARGET libzstd zlib)

# The chat page. Its libraries come from the system, and an empty file stands in for a missing one.
file(GLOB_RECURSE page_files CONFIGURE_DEPENDS web/*.html web/*.css web/*.js web/*.svg)
function(add_page_library variable folder name loss)
  find_file(${variable} ${name} PATHS /usr/share/javascript /usr/local/share/javascript PATH_SUFFIXES ${folder})
  set(path ${${variable}})
  if(NOT EXISTS "${path}")
    message(NOTICE "The chat page will show ${loss} as plain text, unless CMake gets -D${variable}=PATH/${name}.")
    set(path ${CMAKE_CURRENT_BINARY_DIR}/missing/${name})
    file(CONFIGURE OUTPUT ${path} CONTENT "")
  endif()
  set(page_files ${page_files} ${path} PARENT_SCOPE)
endfunction()
add_page_library(SLUICE_MARKED_JS marked marked.min.js "Markdown")
add_page_library(SLUICE_HIGHLIGHT_JS highlight.js highlight.min.js "code")
add_page_library(SLUICE_KATEX_JS katex katex.min.js "formulas")
# KaTeX's style sheet and fonts lie beside its script. Every browser that runs the page reads WOFF2.
list(GET page_files -1 katex_script)
cmake_path(GET katex_script PARENT_PATH katex_folder)
file(CONFIGURE OUTPUT missing/katex.min.css CONTENT "")
file(GLOB katex_files ${katex_folder}/katex.min.css ${katex_folder}/fonts/*.woff2)
list(APPEND page_files ${katex_files})

set(page_source ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
add_custom_command(
  OUTPUT ${page_source}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page_source} "-DFILES=${page_files}" -P embed_files.cmake
  DEPENDS ${page_files} embed_files.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Embedding the chat page"
  VERBATIM)

add_folder_library(sluice_http FOLDERS http)
target_link_libraries(sluice_http PUBLIC sluice_api PRIVATE Boost::headers PkgConfig::crypto PkgConfig::unpackers)
# It reads every byte of a request.
target_compile_options(sluice_http PRIVATE -O1)

add_folder_library(sluice_server AS_ONE EXCEPT ^http/)
target_sources(sluice_server PRIVATE ${page_source})
target_link_libraries(sluice_server PUBLIC sluice_http sluice_store)
target_compile_definitions(sluice_server PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
skip_optimisation(sluice_server)
