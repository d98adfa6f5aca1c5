add_unit_tests(backend SOURCES amx_emulator.cpp backend_test.cpp mixers_test.cpp products_test.cpp tiles_test.cpp
                       LIBRARIES sluice_cpu sluice_cuda sluice_model)
