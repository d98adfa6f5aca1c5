pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

add_folder_library(sluice_text AS_ONE EXCEPT ^grammar/)
target_link_libraries(sluice_text PUBLIC sluice_base PRIVATE sluice_layout PkgConfig::PCRE2 PkgConfig::UTF8PROC)
add_subdirectory(grammar)
