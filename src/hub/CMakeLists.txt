add_library(sluice_hub STATIC model_name.cpp)
target_link_libraries(sluice_hub PUBLIC sluice_formats)
