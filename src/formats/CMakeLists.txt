add_library(sluice_formats STATIC checkpoint.cpp config.cpp converting_source.cpp matrix.cpp model_source.cpp open_model.cpp packed_reader.cpp
                                  packed_writer.cpp safetensors.cpp)
target_link_libraries(sluice_formats PUBLIC sluice_base)

target_sources(sluice_formats PRIVATE finite.cpp)
