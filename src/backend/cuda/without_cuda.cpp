#include "backend/cuda/cuda_backend.h"
#include "base/error.h"

namespace sluice {
namespace {

[[noreturn]] void refuse() {
  fail("this build has no CUDA; install the CUDA toolkit and run `make CUDA=1`, or pass --device cpu");
}

}  // namespace

constinit const Backend kCudaBackend{.name = "cuda",
                                     .is_worth_trying = [] { return false; },
                                     .open = [](const DeviceSettings&) -> std::unique_ptr<Device> { refuse(); },
                                     .list = []() -> std::vector<ListedGpu> { refuse(); }};

}  // namespace sluice
