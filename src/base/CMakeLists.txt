pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_library(sluice_base STATIC
  checksum.cpp console.cpp cpu_features.cpp digest.cpp file.cpp file_set.cpp file_versions.cpp json.cpp line_log.cpp
  program.cpp ranking.cpp read_ring.cpp region.cpp shell_command.cpp sizes.cpp socket.cpp system.cpp termination.cpp
  text_file.cpp thread_pool.cpp timeline.cpp)
target_sources(sluice_base PRIVATE base64.cpp scratch_store.cpp)
target_link_libraries(sluice_base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                                  PRIVATE PkgConfig::crypto PkgConfig::uring PkgConfig::utf8proc PkgConfig::xxhash)
