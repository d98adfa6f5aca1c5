# The importers. They follow what the families declare, while layout/ lies below everything that computes.
add_folder_library(sluice_formats AS_ONE EXCEPT "^layout/|_avx2")
target_link_libraries(sluice_formats PUBLIC sluice_families)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(sluice_formats PRIVATE gguf/block_types_avx2.cpp)
  set_source_files_properties(gguf/block_types_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()

# FinchMoE's files and some of Ollama's hold no chat template. The demo model's is Qwen3.6's, unchanged.
set(template_file ${PROJECT_SOURCE_DIR}/models/demo/chat_template.jinja)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${template_file})
file(READ ${template_file} template)
file(CONFIGURE OUTPUT qwen_chat_template.inl CONTENT "R\"jinja(@template@)jinja\"" @ONLY)
target_include_directories(sluice_formats PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
