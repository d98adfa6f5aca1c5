if(SLUICE_CUDA)
  add_library(sluice_cuda STATIC attention.cu cuda_backend.cpp delta_net.cu device_region.cpp products.cu routing.cu
                                 rows.cu)
  # The runtime is linked in and loads the driver on demand, so the program also starts without one.
  target_link_libraries(sluice_cuda PRIVATE CUDA::cudart_static)
else()
  add_library(sluice_cuda STATIC without_cuda.cpp)
endif()
target_link_libraries(sluice_cuda PUBLIC sluice_formats)
