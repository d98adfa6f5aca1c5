pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_library(sluice_base STATIC checksum.cpp digest.cpp file.cpp file_set.cpp json.cpp ranking.cpp read_ring.cpp region.cpp sizes.cpp system.cpp
                               text_file.cpp thread_pool.cpp)
target_sources(sluice_base PRIVATE console.cpp line_log.cpp shell_command.cpp)
target_link_libraries(sluice_base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                                  PRIVATE PkgConfig::crypto PkgConfig::uring PkgConfig::utf8proc PkgConfig::xxhash)
target_sources(sluice_base PRIVATE socket.cpp termination.cpp)
target_sources(sluice_base PRIVATE file_versions.cpp program.cpp)
