add_unit_tests(engine SOURCES engine_test.cpp memory_plan_test.cpp sampler_test.cpp scheduler_test.cpp state_tree_test.cpp
               LIBRARIES sluice_engine sluice_cpu sluice_cuda)
