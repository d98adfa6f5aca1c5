#include <array>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/cuda_ops.h"
#include "backend/cuda/device_buffer.h"
#include "backend/cuda/operations.h"
#include "base/error.h"

namespace sluice {
namespace cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation)
    fail("the GPU ran out of memory while {}; pass a smaller --gpu-memory", doing);
  fail("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

void use_gpu(int index) { check(cudaSetDevice(index), "starting"); }

namespace {

// What the driver takes later, as kernels are loaded and graphs recorded.
constexpr size_t kLateHostBytes = 96 * kMiB;
constexpr size_t kLateDeviceBytes = 48 * kMiB;
constexpr size_t kBudgetToStartDriver = 768 * kMiB;

bool has_driver() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version > 0;
}

std::vector<cudaDeviceProp> find_gpus() {
  if (!has_driver()) fail("CUDA needs an NVIDIA driver; install one, or pass --device cpu");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    fail("the NVIDIA driver is too old for CUDA {}; update it, or pass --device cpu", CUDART_VERSION / 1000);
  }
  if (status == cudaErrorNoDevice) fail("CUDA finds no NVIDIA GPU; pass --device cpu");
  check(status, "looking for a GPU");
  std::vector<cudaDeviceProp> all(count);
  for (int index = 0; index < count; ++index) check(cudaGetDeviceProperties(&all[index], index), "looking for a GPU");
  return all;
}

// Without their sizes, so the default is the first that will do: CUDA lists the fastest first.
std::vector<ListedGpu> describe_all(std::span<const cudaDeviceProp> all) {
  std::vector<ListedGpu> gpus;
  for (const cudaDeviceProp& properties : all) {
    const bool is_too_old = 10 * properties.major + properties.minor < 75;
    gpus.push_back({.name = properties.name,
                    .problem = is_too_old ? "it is too old: compute capability 7.5 or more is needed" : ""});
  }
  return gpus;
}

std::vector<ListedGpu> list_gpus() { return describe_all(find_gpus()); }

DeviceInfo describe_gpu(const cudaDeviceProp& properties) {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "starting");
  // The runtime cannot tell this process's context from other programs', and a budget must not depend on those.
  // But a context's size is bounded: mostly it is a stack for every thread that the card can run.
  const size_t context_bound = 288 * kMiB + 2 * kMiB * properties.multiProcessorCount;
  return {.backend = kCudaBackend.name,
          .name = fmt::format("CUDA ({})", properties.name),
          .memory = MemoryKind::kOwn,
          .granule = kBufferGranule,
          .free_bytes = subtract_or_zero(free, kLateDeviceBytes),
          .overhead_bytes = context_bound + kLateDeviceBytes,
          .host_bytes = kLateHostBytes,
          .slice_rows = kCudaSliceRows,
          .block_bytes = sizeof(WideBlock)};
}

// A stream and its fences. Only the latest fence has an event: waiting for that one is right for all before it.
class FencedStream {
 public:
  FencedStream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "starting");
    stream_.reset(stream);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "starting");
    event_.reset(event);
  }

  cudaStream_t get() const { return stream_.get(); }
  uint64_t next_fence() { return ++issued_; }

  void record() {
    check(cudaEventRecord(event_.get(), get()), "copying");
    recorded_ = issued_;
  }

  void hold_back(const FencedStream& other, uint64_t fence) {
    if (fence <= reached_) return;
    if (fence > recorded_) record();
    check(cudaStreamWaitEvent(other.get(), event_.get()), "copying");
  }

  void wait(uint64_t fence) {
    if (fence <= reached_) return;
    reached_ = issued_;
    check(cudaStreamSynchronize(get()), "copying");
  }

 private:
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  Owned<cudaEvent_t> event_{nullptr, cudaEventDestroy};
  uint64_t issued_ = 0;
  uint64_t recorded_ = 0;
  uint64_t reached_ = 0;
};

// The host and the card reach it at the same address.
class PinnedBuffer final : public raw::AddressedBuffer {
 public:
  explicit PinnedBuffer(void* memory) : memory_(memory, cudaFreeHost) {}

  void resize(size_t /*bytes*/) override { throw std::logic_error("a host buffer has a fixed size"); }
  std::byte* host_address(size_t offset) const override { return static_cast<std::byte*>(memory_.get()) + offset; }
  std::byte* address(size_t offset) const override { return host_address(offset); }

 private:
  Owned<void*> memory_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(const cudaDeviceProp& properties, int index)
      : queue_{streams_[kOperations].get(), compiled_capability() >= 90, index},
        ops_(make_cuda_ops(queue_)),
        encoder_ops_(make_cuda_encoder_ops(queue_)),
        info_(describe_gpu(properties)),
        reads_pinned_memory_(properties.canUseHostPointerForRegisteredMem != 0) {}

  const DeviceInfo& info() const override { return info_; }
  Ops& ops() override { return *ops_; }
  EncoderOps& encoder_ops() override { return *encoder_ops_; }

  std::unique_ptr<Buffer> create_buffer(size_t max_bytes) override {
    use_gpu(queue_.gpu);
    return make_device_buffer(max_bytes, queue_.gpu, queue_.stream);
  }

  std::unique_ptr<Buffer> create_host_buffer(size_t bytes) override {
    use_gpu(queue_.gpu);
    void* memory = nullptr;
    if (cudaMallocHost(&memory, bytes) == cudaSuccess) return std::make_unique<PinnedBuffer>(memory);
    cudaGetLastError();
    return nullptr;
  }

  // WSL2 locks at most about 1 GiB, and the driver needs some of that itself. So the first refusal ends all pinning,
  // and the last piece is given back. Copies still work, only slower.
  std::shared_ptr<void> pin(std::span<std::byte> memory) override {
    if (was_refused_pinning_) return nullptr;
    use_gpu(queue_.gpu);
    if (cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault) == cudaSuccess) {
      const auto pinned = std::make_shared<Owned<void*>>(memory.data(), cudaHostUnregister);
      last_pinned_ = pinned;
      return pinned;
    }
    cudaGetLastError();
    was_refused_pinning_ = true;
    for (const FencedStream& stream : streams_) check(cudaStreamSynchronize(stream.get()), "copying");
    if (const auto pinned = last_pinned_.lock()) pinned->reset();
    return nullptr;
  }

  bool fetches_experts() const override { return reads_pinned_memory_ && !was_refused_pinning_; }

  // From pageable memory, the call returns once the bytes are staged.
  void write(Ref<void> target, std::span<const std::byte> source) override {
    copy(kOperations, resolve(target), source.data(), source.size(), cudaMemcpyHostToDevice);
  }

  void read(std::span<std::byte> target, Ref<const void> source) override {
    copy(kOperations, target.data(), resolve(source), target.size(), cudaMemcpyDeviceToHost);
    finish();
  }

  void clear(Ref<void> target, size_t bytes) override {
    use_gpu(queue_.gpu);
    check(cudaMemsetAsync(resolve(target), 0, bytes, queue_.stream), "clearing memory");
  }

  Fence upload(std::span<const Upload> uploads, Fence after) override {
    streams_[after.queue].hold_back(streams_[kUploads], after.number);
    for (const auto& [target, source] : uploads)
      copy(kUploads, resolve(target), source.data(), source.size(), cudaMemcpyHostToDevice);
    return next_fence(kUploads);
  }

  Fence download(std::span<std::byte> target, Ref<const void> source) override {
    copy(kDownloads, target.data(), resolve(source), target.size(), cudaMemcpyDeviceToHost);
    return next_fence(kDownloads);
  }

  // Recorded at once, or a copy would also wait for the operations that follow.
  Fence mark() override {
    const Fence fence = next_fence(kOperations);
    streams_[kOperations].record();
    return fence;
  }

  void queue_after(Fence fence) override { streams_[fence.queue].hold_back(streams_[kOperations], fence.number); }
  void wait(Fence fence) override { streams_[fence.queue].wait(fence.number); }
  void finish() override { check(cudaStreamSynchronize(queue_.stream), "computing"); }

 private:
  enum Purpose : uint8_t { kOperations, kUploads, kDownloads };

  Fence next_fence(Purpose purpose) { return {purpose, streams_[purpose].next_fence()}; }

  void copy(Purpose purpose, void* target, const void* source, size_t bytes, cudaMemcpyKind kind) const {
    use_gpu(queue_.gpu);
    check(cudaMemcpyAsync(target, source, bytes, kind, streams_[purpose].get()), "copying");
  }

  std::array<FencedStream, 3> streams_;
  Queue queue_;
  std::unique_ptr<Ops> ops_;
  std::unique_ptr<EncoderOps> encoder_ops_;
  DeviceInfo info_;
  bool reads_pinned_memory_;
  std::weak_ptr<Owned<void*>> last_pinned_;
  bool was_refused_pinning_ = false;
};

std::unique_ptr<Device> open_gpu(const DeviceSettings& settings) {
  const std::vector<cudaDeviceProp> all = find_gpus();
  const int index = choose_gpu(kCudaBackend, describe_all(all), settings);
  use_gpu(index);
  auto device = std::make_unique<CudaDevice>(all[index], index);
  // Some virtual and integrated GPUs start, but cannot map memory. That must show while the CPU can still take over.
  const std::unique_ptr<Buffer> trial = device->create_buffer(kBufferGranule);
  trial->resize(kBufferGranule);
  device->clear(start_of(*trial), kBufferGranule);
  device->finish();
  return device;
}

}  // namespace
}  // namespace cuda

constinit const Backend kCudaBackend{"cuda", cuda::has_driver, cuda::open_gpu, cuda::kBudgetToStartDriver,
                                     cuda::list_gpus};

}  // namespace sluice
