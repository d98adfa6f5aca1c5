#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace sluice::cuda {

// Throws an Error that says what failed while `doing` what.
void check(cudaError_t status, const char* doing);

// CUDA's current GPU is a thread's own, and any thread may take a device over. So each pass and each call of the device
// starts with this.
void use_gpu(int index);

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

struct Queue {
  cudaStream_t stream = nullptr;
  // Whether a kernel may start, and fetch its weights, while the one before still runs.
  bool overlaps_launches = false;
  int gpu = 0;
};

}  // namespace sluice::cuda
