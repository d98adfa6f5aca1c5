add_unit_tests(base SOURCES file_test.cpp numbers_test.cpp storage_test.cpp system_test.cpp LIBRARIES sluice_base)
add_test(NAME base_posix COMMAND base_tests)
set_tests_properties(base_posix PROPERTIES ENVIRONMENT SLUICE_OS=posix)
