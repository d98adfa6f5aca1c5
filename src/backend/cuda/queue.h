#pragma once

#include <cuda_runtime_api.h>

namespace sluice::cuda {

// Throws an Error that says what failed while `doing` what.
void check(cudaError_t status, const char* doing);

struct Queue {
  cudaStream_t stream = nullptr;
  // Whether a kernel may start, and fetch its weights, while the one before still runs.
  bool overlaps_launches = false;
};

}  // namespace sluice::cuda
