add_unit_tests(base SOURCES file_test.cpp numbers_test.cpp storage_test.cpp system_test.cpp LIBRARIES sluice_base)
