add_folder_library(sluice_families)
target_link_libraries(sluice_families PUBLIC sluice_draft)
# Most of this code reads configs, so it is compiled quickly rather than well.
target_compile_options(sluice_families PRIVATE -O1)
