add_library(sluice_model STATIC cpu_experts.cpp decoder.cpp embedding.cpp layers.cpp pass_layout.cpp picture.cpp rotary.cpp sequence.cpp weights.cpp)
target_link_libraries(sluice_model PUBLIC sluice_experts)
