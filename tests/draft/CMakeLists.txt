add_unit_tests(draft SOURCES drafting_test.cpp LIBRARIES sluice_draft)
