pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)

add_library(sluice_hub STATIC block_cache.cpp block_plan.cpp client_cache.cpp connection.cpp file_choice.cpp file_hash.cpp
                              hub_name.cpp listing.cpp model_name.cpp repository.cpp settings.cpp store.cpp)
target_sources(sluice_hub PRIVATE listed_hashes.cpp waiting_room.cpp)
target_link_libraries(sluice_hub PUBLIC sluice_formats PRIVATE PkgConfig::curl)
target_compile_definitions(sluice_hub PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
# This code waits for the network, so it is compiled quickly rather than well.
target_compile_options(sluice_hub PRIVATE -O0)
