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
  if (options.device == DeviceChoice::kCuda) return place_on(make_cuda_backend(), source, options);
  std::string note;
  if (options.device == DeviceChoice::kAuto && options.memory_bytes.value_or(kMemoryToTryCuda) >= kMemoryToTryCuda &&
      has_cuda_driver()) {
    try {
      return place_on(make_cuda_backend(), source, options);
    } catch (const Error& error) {
      if (options.gpu_memory_bytes) throw;
      note = error.what();
    }
  }
  Placement placement =
      place_on(make_cpu_backend(options.threads.value_or(usable_cores()), environment("SLUICE_ISA"), options.recorder),
               source, options);
  placement.note = note;
  return placement;
}

void Placement::require_context(size_t tokens, const char* what) const {
  if (tokens <= static_cast<size_t>(plan.context)) return;
  fail("{} {} tokens, but the context holds {}, {}", what, tokens, plan.context,
       !plan.memory_limits_context ? "the limit set by --max-context or by the model"
       : plan.gpu                  ? "all that fits the budget; raise --gpu-memory"
                                   : "all that fits the budget; raise --memory");
}

}  // namespace sluice
