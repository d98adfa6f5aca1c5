target_sources(sluice_formats PRIVATE bpet.cpp expert_blobs.cpp flash_moe.cpp splash.cpp swiftlet.cpp)

# FinchMoE's files hold no chat template. The demo model's is Qwen3.6's, unchanged.
set(template_file ${PROJECT_SOURCE_DIR}/models/demo/chat_template.jinja)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${template_file})
file(READ ${template_file} template)
file(CONFIGURE OUTPUT qwen_chat_template.inl CONTENT "R\"jinja(@template@)jinja\"" @ONLY)
target_include_directories(sluice_formats PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
