// Queued work runs as late as CUDA allows, and some copies as early, so that a missing wait gives wrong results.

#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "device_memory.h"
#include "races.h"
#include "threads.h"

using Work = std::function<void()>;

struct EmulatedGraph {
  std::vector<Work> steps;
};

struct EmulatedStream {
  std::deque<Work> waiting;
  size_t done = 0;
  std::unique_ptr<EmulatedGraph> capture;

  size_t queued() const { return done + waiting.size(); }

  cudaError_t add(Work work) {
    capture ? capture->steps.push_back(std::move(work)) : waiting.push_back(std::move(work));
    return cudaSuccess;
  }

  void run_until(size_t count) {
    if (done >= count) return;
    const gpu_emulator::DeviceAccess access;
    for (; done < count; ++done, waiting.pop_front()) waiting.front()();
  }
};

struct EmulatedEvent {
  cudaStream_t stream = nullptr;
  size_t position = 0;

  void await() const;
};

namespace {

constexpr unsigned kMaxGridRows = 65535;
constexpr int kLateCopiesForEachEarly = 2;

std::set<cudaStream_t> streams;
int locked_copies = 0;

void overwrite(void* target, const void* source, size_t bytes) {
  std::memcpy(target, source, bytes);
  gpu_emulator::races::forget_writers(target, bytes);
}

}  // namespace

void EmulatedEvent::await() const {
  if (streams.contains(stream)) stream->run_until(position);
}

const char* cudaGetErrorString(cudaError_t /*status*/) { return "the emulated GPU refuses the call"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaSetDevice(int /*device*/) { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *count = !visible || *visible == '0';
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {
      .name = "emulated GPU", .major = 7, .minor = 5, .multiProcessorCount = 1, .canUseHostPointerForRegisteredMem = 1};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const Work copy = [=] { overwrite(target, source, bytes); };
  if (gpu_emulator::is_locked(kind == cudaMemcpyHostToDevice ? source : target)) {
    stream->add(copy);
    return ++locked_copies % (kLateCopiesForEachEarly + 1) == 0 ? cudaStreamSynchronize(stream) : cudaSuccess;
  }
  if (stream->capture) return cudaErrorInvalidValue;
  if (kind == cudaMemcpyDeviceToHost) {
    stream->add(copy);
    return cudaStreamSynchronize(stream);
  }
  const auto* first = static_cast<const std::byte*>(source);
  return stream->add([=, staged = std::vector(first, first + bytes)] { overwrite(target, staged.data(), bytes); });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  return stream->add([=] { std::memset(target, value, bytes); });
}

cudaError_t emulate_launch(const cudaLaunchConfig_t& config, Work thread) {
  const dim3 grid = config.gridDim;
  const unsigned threads = config.blockDim.x;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0 || grid.y > kMaxGridRows || grid.z > kMaxGridRows || threads == 0 ||
      threads > gpu_emulator::kMaxBlockThreads || threads % gpu_emulator::kLanes != 0 ||
      config.dynamicSmemBytes > gpu_emulator::kMaxSharedBytes)
    return cudaErrorInvalidValue;
  return config.stream->add([config, thread = std::move(thread)] { gpu_emulator::run_grid(config, thread); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  streams.insert(*stream = new EmulatedStream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t status = cudaStreamSynchronize(stream);
  streams.erase(stream);
  delete stream;
  return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream->capture) return cudaErrorInvalidValue;
  stream->run_until(stream->queued());
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  for (cudaStream_t stream : streams) stream->run_until(stream->queued());
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  if (stream->capture) return cudaErrorInvalidValue;
  return stream->add([recorded = *event] { recorded.await(); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new EmulatedEvent;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->queued()};
  return stream->capture ? cudaErrorInvalidValue : cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int /*mode*/) {
  if (stream->capture) return cudaErrorInvalidValue;
  stream->capture = std::make_unique<EmulatedGraph>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture.release();
  return *graph ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned /*flags*/) {
  *executable = new EmulatedGraph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const Work& step : executable->steps) stream->add(step);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return cudaGraphDestroy(executable); }
