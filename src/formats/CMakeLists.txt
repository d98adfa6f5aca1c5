add_library(sluice_formats STATIC checkpoint.cpp config.cpp drafter_config.cpp stored_mtp_head.cpp converting_source.cpp matrix.cpp model_source.cpp open_model.cpp packed_reader.cpp
                                  packed_writer.cpp safetensors.cpp)
target_link_libraries(sluice_formats PUBLIC sluice_base)
target_sources(sluice_formats PRIVATE package_files.cpp packed_notes.cpp packed_parts.cpp packed_repair.cpp packed_texts.cpp)

target_sources(sluice_formats PRIVATE importance.cpp quantize.cpp quantizing_source.cpp scale_search_baseline.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(sluice_formats PRIVATE scale_search_avx2.cpp)
  set_source_files_properties(scale_search_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2 SKIP_PRECOMPILE_HEADERS ON)
endif()
add_subdirectory(gguf)

target_sources(sluice_formats PRIVATE finite.cpp quantization_config.cpp recognize_matrix.cpp stored_matrix.cpp
                                      tensor_table.cpp)
target_sources(sluice_formats PRIVATE stored_tower.cpp tower.cpp)
add_subdirectory(peers)
