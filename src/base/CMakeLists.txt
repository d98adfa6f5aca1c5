pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
find_package(Iconv REQUIRED)

add_folder_library(sluice_base AS_ONE EXCEPT "linux|macos|other|without_|toml")
target_link_libraries(sluice_base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                                  PRIVATE PkgConfig::crypto PkgConfig::utf8proc PkgConfig::xxhash Iconv::Iconv ${CMAKE_DL_LIBS})

# Apart from the rest, so that its unoptimised templates are linked last.
find_path(TOML11_INCLUDE_DIR toml.hpp REQUIRED)
add_library(sluice_toml STATIC encoding/toml.cpp)
target_include_directories(sluice_toml SYSTEM PRIVATE ${TOML11_INCLUDE_DIR})
target_link_libraries(sluice_toml PUBLIC sluice_base)
skip_optimisation(sluice_toml)

if(LINUX)
  pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
  target_sources(sluice_base PRIVATE os/linux.cpp os/linux_facts.cpp os/linux_files.cpp os/linux_limits.cpp
                                     os/read_ring_linux.cpp)
  target_link_libraries(sluice_base PRIVATE PkgConfig::uring)
elseif(APPLE)
  target_sources(sluice_base PRIVATE os/macos.cpp os/without_read_ring.cpp)
else()
  target_sources(sluice_base PRIVATE os/other.cpp os/without_read_ring.cpp)
endif()
