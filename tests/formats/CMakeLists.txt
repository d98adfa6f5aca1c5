add_unit_tests(formats SOURCES matrix_test.cpp LIBRARIES sluice_formats)
