add_unit_tests(experts SOURCES store_test.cpp LIBRARIES sluice_experts sluice_cpu sluice_cuda)
