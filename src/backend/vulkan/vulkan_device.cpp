#include <cstdlib>
#include <filesystem>

#include "backend/vulkan/vulkan_backend.h"
#include "backend/vulkan/vulkan_ops.h"
#include "base/error.h"
#include "base/os/system.h"

namespace sluice {
namespace vulkan {
namespace {

// What the driver takes later, as kernels are compiled and steps recorded.
constexpr size_t kLateHostBytes = 128 * kMiB;
constexpr size_t kLateDeviceBytes = 64 * kMiB;
constexpr size_t kBudgetToStartDriver = 768 * kMiB;

DeviceInfo describe_gpu(const Context& context) {
  const Adapter& adapter = context.adapter;
  const bool is_shared = adapter.shares_memory();
  // A cache's last allocation is held twice while it changes its size.
  const size_t overhead = kLateDeviceBytes + kCacheAllocationBytes;
  return {.backend = kVulkanBackend.name,
          .name = fmt::format("Vulkan ({}, {})", adapter.name, name_of(context.level)),
          .arithmetic =
              fmt::format("{} {} {} {:x}", adapter.version, is_shared, name_of(context.level), checksum_of_shaders()),
          .memory = is_shared ? MemoryKind::kShared : MemoryKind::kOwn,
          .granule = kBufferGranule,
          .free_bytes = subtract_or_zero(adapter.free_bytes, overhead),
          .overhead_bytes = is_shared ? 0 : overhead,
          .host_bytes = kLateHostBytes + Transfers::kMostHostBytes + (is_shared ? kCacheAllocationBytes : 0),
          .most_buffer_bytes = adapter.most_allocation_bytes,
          .slice_rows = slice_rows(adapter),
          .block_bytes = rounded_block_bytes(context.level)};
}

class VulkanDevice final : public Device {
 public:
  VulkanDevice(std::unique_ptr<Instance> instance, Adapter adapter, const DeviceSettings& settings)
      : context_(std::move(instance), std::move(adapter)),
        machine_(context_, settings.notes_folder),
        ops_(make_ops(machine_)),
        encoder_ops_(make_encoder_ops(machine_)),
        info_(describe_gpu(context_)) {}

  const DeviceInfo& info() const override { return info_; }
  Ops& ops() override { return *ops_; }
  EncoderOps& encoder_ops() override { return *encoder_ops_; }

  std::unique_ptr<Buffer> create_buffer(size_t max_bytes) override {
    return std::make_unique<WholeBuffer>(machine_.queues, max_bytes, Use::kDevice);
  }

  std::unique_ptr<Buffer> create_slot_buffer(size_t /*max_bytes*/, std::span<const size_t> slot_bytes) override {
    return std::make_unique<CacheBuffer>(machine_.queues, slot_bytes, CacheBuffer::Holds::kSlots);
  }

  std::unique_ptr<Buffer> create_page_buffer(size_t max_bytes, size_t page_bytes) override {
    if (page_bytes == 0) return create_buffer(max_bytes);
    return std::make_unique<CacheBuffer>(machine_.queues, std::span(&page_bytes, 1), CacheBuffer::Holds::kPages);
  }

  std::unique_ptr<Buffer> create_host_buffer(size_t bytes) override {
    auto buffer = std::make_unique<WholeBuffer>(machine_.queues, bytes, Use::kReadback);
    try {
      buffer->resize(bytes);
    } catch (const Error&) {
      return nullptr;
    }
    return buffer;
  }

  std::shared_ptr<void> pin(std::span<std::byte> memory) override { return machine_.transfers.pin(memory); }

  void write(Ref<void> target, std::span<const std::byte> source) override { machine_.transfers.write(target, source); }
  void read(std::span<std::byte> target, Ref<const void> source) override { machine_.transfers.read(target, source); }
  void clear(Ref<void> target, size_t bytes) override { machine_.transfers.clear(target, bytes); }

  Fence upload(std::span<const Upload> uploads, Fence after) override {
    stream(kCopies).hold_until(stream(after.queue), after.number);
    return {kCopies, machine_.transfers.upload(uploads)};
  }

  Fence download(std::span<std::byte> target, Ref<const void> source) override {
    return {kCopies, machine_.transfers.download(target, source)};
  }

  Fence mark() override { return {kOperations, stream(kOperations).submit()}; }
  void queue_after(Fence fence) override { stream(kOperations).hold_until(stream(fence.queue), fence.number); }
  void wait(Fence fence) override { stream(fence.queue).wait(fence.number); }

  // A server may be killed, so new pipelines are saved as soon as the host has to wait anyway.
  void finish() override {
    machine_.dispatcher.flush();
    machine_.dispatcher.save_pipelines();
    stream(kOperations).finish();
    stream(kCopies).check_health();
  }

 private:
  enum Purpose : uint8_t { kOperations, kCopies };

  Stream& stream(int purpose) { return purpose == kCopies ? machine_.queues.copies : machine_.queues.operations; }

  Context context_;
  Machine machine_;
  std::unique_ptr<Ops> ops_;
  std::unique_ptr<EncoderOps> encoder_ops_;
  DeviceInfo info_;
};

// Loading the drivers takes time and memory, so this only looks for a GPU's device file, or a driver named by the user.
bool seems_to_have_gpu() {
  const auto exists = [](const std::string& path) {
    std::error_code missing;
    return std::filesystem::exists(path, missing);
  };
  for (const char* variable : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}) {
    if (const std::string paths = environment(variable); !paths.empty())
      return exists(paths.substr(0, paths.find(':')));
  }
  return exists("/dev/dri") || exists("/dev/nvidiactl") || exists("/dev/dxg");
}

std::vector<ListedGpu> describe_all(std::span<const Adapter> adapters) {
  std::vector<ListedGpu> gpus;
  for (const Adapter& adapter : adapters)
    gpus.push_back({adapter.name, adapter.kind, adapter.memory_bytes, adapter.driver, adapter.problem, adapter.vendor});
  return gpus;
}

std::vector<ListedGpu> list_gpus() { return describe_all(list_adapters(Instance())); }

std::unique_ptr<Device> open_gpu(const DeviceSettings& settings) {
  auto instance = std::make_unique<Instance>();
  std::vector<Adapter> adapters = list_adapters(*instance);
  // On a shared machine that variable keeps a program off other people's cards, and Vulkan does not heed it.
  for (Adapter& adapter : adapters) {
    if (settings.is_unasked && adapter.vendor == kNvidia && std::getenv("CUDA_VISIBLE_DEVICES"))
      adapter.problem = "CUDA_VISIBLE_DEVICES is set, so only --device vulkan takes it";
  }
  const int index = choose_gpu(kVulkanBackend, describe_all(adapters), settings);
  return std::make_unique<VulkanDevice>(std::move(instance), std::move(adapters[index]), settings);
}

}  // namespace
}  // namespace vulkan

constinit const Backend kVulkanBackend{.name = "vulkan",
                                       .is_worth_trying = vulkan::seems_to_have_gpu,
                                       .open = vulkan::open_gpu,
                                       .least_budget_bytes = vulkan::kBudgetToStartDriver,
                                       .list = vulkan::list_gpus,
                                       .needs_trial = true};

}  // namespace sluice
