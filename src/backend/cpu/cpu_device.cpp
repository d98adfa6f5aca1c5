#include "backend/cpu/cpu_device.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "backend/cpu/cpu_ops.h"
#include "backend/cpu/encoder/cpu_encoder_ops.h"
#include "backend/host_buffer.h"

namespace sluice {
namespace {

constexpr int kCpuSliceRows = 256;

// Nothing is queued, so every fence has been reached.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceSettings& settings)
      : machine_{*cpu::supported_kernels(settings.highest_isa).front(), settings.threads, patterns_},
        ops_(make_cpu_ops(machine_, settings.recorder)),
        encoder_ops_(make_cpu_encoder_ops(settings.highest_isa, settings.threads)) {
    const int threads = settings.threads.threads();
    info_ = {.backend = kCpuBackend,
             .name = fmt::format("CPU ({}, {} thread{})", machine_.kernels.name, threads, threads == 1 ? "" : "s"),
             .granule = HostRegion::kGranule,
             .slice_rows = kCpuSliceRows,
             .block_bytes = sizeof(cpu::ActivationBlock)};
  }

  const DeviceInfo& info() const override { return info_; }
  Ops& ops() override { return *ops_; }
  EncoderOps& encoder_ops() override { return *encoder_ops_; }

  std::unique_ptr<Buffer> create_buffer(size_t max_bytes) override { return std::make_unique<HostBuffer>(max_bytes); }

  std::unique_ptr<Buffer> create_host_buffer(size_t bytes) override {
    auto buffer = std::make_unique<HostBuffer>(bytes);
    buffer->resize(bytes);
    return buffer;
  }

  void write(Ref<void> target, std::span<const std::byte> source) override {
    std::ranges::copy(source, target.as<std::byte>().on_host());
  }
  void read(std::span<std::byte> target, Ref<const void> source) override {
    std::copy_n(source.as<const std::byte>().on_host(), target.size(), target.data());
  }
  void clear(Ref<void> target, size_t bytes) override { std::memset(target.on_host(), 0, bytes); }

  Fence mark() override { return {}; }
  void queue_after(Fence) override {}
  void wait(Fence) override {}
  void finish() override {}

 private:
  cpu::PatternChooser patterns_;
  cpu::Machine machine_;
  std::unique_ptr<Ops> ops_;
  std::unique_ptr<EncoderOps> encoder_ops_;
  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Device> open_cpu(const DeviceSettings& settings) { return std::make_unique<CpuDevice>(settings); }

}  // namespace sluice
