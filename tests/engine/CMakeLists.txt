add_unit_tests(engine SOURCES engine_test.cpp memory_plan_test.cpp sampler_test.cpp scheduler_test.cpp state_tree_test.cpp
               LIBRARIES sluice_engine sluice_cpu sluice_cuda)
target_sources(engine_tests PRIVATE cpu_experts_test.cpp saved_state_test.cpp)
target_link_libraries(engine_tests PRIVATE sluice_chat)
target_compile_definitions(engine_tests PRIVATE SLUICE_SAVED="${PROJECT_SOURCE_DIR}/tests/data/saved")
