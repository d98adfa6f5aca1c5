add_unit_tests(chat SOURCES answer_parser_test.cpp prompt_builder_test.cpp turn_files_test.cpp LIBRARIES sluice_chat)
target_compile_definitions(chat_tests PRIVATE SLUICE_TEMPLATES="${PROJECT_SOURCE_DIR}/tests/data/templates")
