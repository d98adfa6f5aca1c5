#include "backend/cuda/cuda_backend.h"
#include "base/error.h"

namespace sluice {

bool has_cuda_driver() { return false; }

std::unique_ptr<Backend> make_cuda_backend() {
  fail("this build has no CUDA; install the CUDA toolkit and run `make CUDA=1`, or pass --device cpu");
}

}  // namespace sluice
