add_library(sluice_experts STATIC device_store.cpp heat.cpp host_store.cpp loader.cpp slot_table.cpp write_back.cpp)
target_link_libraries(sluice_experts PUBLIC sluice_formats)
