add_library(sluice_engine STATIC calibration.cpp engine.cpp generation.cpp memory_plan.cpp placement.cpp sampler.cpp)
target_link_libraries(sluice_engine PUBLIC sluice_model sluice_text PRIVATE sluice_cpu sluice_cuda)
