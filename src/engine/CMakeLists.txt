add_library(sluice_engine STATIC calibration.cpp engine.cpp generation.cpp memory_plan.cpp placement.cpp prefix_cache.cpp
                                 sampler.cpp scheduler.cpp state_files.cpp state_key.cpp state_tree.cpp task.cpp
                                 machine_limits.cpp memory_pressure.cpp miss_costs.cpp speculator.cpp warm_start.cpp)
target_link_libraries(sluice_engine PUBLIC sluice_draft sluice_text PRIVATE sluice_cpu sluice_cuda)
