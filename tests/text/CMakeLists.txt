add_executable(text_tests chat_template_test.cpp fixtures.cpp jinja_test.cpp text_stream_test.cpp tokenizer_test.cpp)
target_link_libraries(text_tests PRIVATE sluice_text GTest::gtest_main)
target_compile_definitions(text_tests PRIVATE SLUICE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# The time goes in the library, and optimising the tests would triple their build.
target_compile_options(text_tests PRIVATE -O0)
add_test(NAME text COMMAND text_tests)
