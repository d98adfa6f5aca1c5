target_sources(sluice_formats PRIVATE block_types.cpp container.cpp file_names.cpp gguf.cpp model_files.cpp
                                      tensor_rows.cpp tokenizer_files.cpp tower_file.cpp)
