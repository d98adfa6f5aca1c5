#include "engine/placement.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "base/error.h"
#include "base/system.h"

namespace sluice {
namespace {

// Merely starting the driver could break a smaller ceiling.
constexpr size_t kMemoryToTryCuda = 768 * kMiB;

Placement place_on(std::unique_ptr<Backend> backend, const ModelSource& source, const EngineOptions& options) {
  const MemoryPlan plan = plan_memory(source, *backend, options, HostMemory::measure());
  return {std::move(backend), plan};
}

}  // namespace

Placement Placement::choose(const ModelSource& source, const EngineOptions& options) {
  // A GPU budget says that the user counts on a GPU.
  const bool counts_on_gpu = options.device == DeviceChoice::kAuto && options.gpu_memory_bytes;
  if (options.device == DeviceChoice::kCuda || (counts_on_gpu && has_cuda_driver()))
    return place_on(make_cuda_backend(), source, options);
  std::string note;
  if (counts_on_gpu || (options.device == DeviceChoice::kAuto && has_cuda_driver())) {
    try {
      if (!counts_on_gpu && options.memory_bytes.value_or(kMemoryToTryCuda) < kMemoryToTryCuda) {
        fail("under --memory {} it is used only with --device cuda", size_argument(kMemoryToTryCuda));
      }
      return place_on(make_cuda_backend(), source, options);
    } catch (const Error& error) {
      note = error.what();
    }
  }
  try {
    const int threads = options.threads.value_or(usable_cores());
    Placement placement =
        place_on(make_cpu_backend(threads, environment("SLUICE_ISA"), options.recorder), source, options);
    placement.note = note;
    return placement;
  } catch (const Error& error) {
    if (note.empty()) throw;
    fail("not using the GPU: {}. On the CPU, {}", note, error.what());
  }
}

}  // namespace sluice
