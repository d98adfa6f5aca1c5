add_library(sluice_cuda STATIC without_cuda.cpp)
target_link_libraries(sluice_cuda PUBLIC sluice_formats)
