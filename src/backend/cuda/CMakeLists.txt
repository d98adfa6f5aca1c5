set(kernels attention.cu block_index.cu decode_attention.cu decode_gate.cu decode_products.cu delta_net.cu
            expert_fetch.cu float_products.cu ngram_mixer.cu products.cu prompt_gate.cu prompt_products.cu routing.cu
            rows.cu streams.cu tiled_attention.cu)
set(host_side cuda_device.cpp cuda_encoder_ops.cpp cuda_ops.cpp)
if(SLUICE_CUDA)
  add_library(sluice_cuda STATIC ${kernels} ${host_side} device_buffer.cpp)
  # Kernels share the constexpr functions that describe the formats.
  target_compile_options(sluice_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  # The runtime is linked in and loads the driver on demand, so the program also starts without one.
  target_link_libraries(sluice_cuda PRIVATE CUDA::cudart_static)
elseif(SLUICE_GPU_EMULATOR)
  add_library(sluice_cuda STATIC ${kernels} ${host_side})
  include(${PROJECT_SOURCE_DIR}/tests/gpu_emulator/emulate.cmake)
else()
  add_library(sluice_cuda STATIC without_cuda.cpp)
endif()
target_link_libraries(sluice_cuda PUBLIC sluice_operands)
