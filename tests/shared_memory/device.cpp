// A device that behaves like an integrated GPU, and computes with the CPU's kernels, so that its bits are the CPU's.
// It uses all the freedom that Device gives it: operations run as late as they may, a buffer moves whenever it is
// resized, chunks lie apart, new bytes are garbage, and it lacks 8-bit keys and values.
#include <algorithm>
#include <filesystem>
#include <functional>
#include <numeric>
#include <vector>

#include "backend/addresses.h"
#include "backend/registry.h"
#include "base/error.h"
#include "base/io/file.h"

namespace sluice {
namespace {

constexpr const char* kName = "shared";
// While the working folder has a file of this name, waiting for the device fails.
constexpr const char* kLossMarker = "device-is-lost";
constexpr std::byte kGarbage{0xFF};  // NaN, as floats of any width.

class LateQueue {
 public:
  void add(std::function<void()> work) { waiting_.push_back(std::move(work)); }
  void run() {
    for (const std::function<void()>& work : std::exchange(waiting_, {})) work();
  }

 private:
  std::vector<std::function<void()>> waiting_;
};

class RestlessBuffer final : public raw::AddressedBuffer {
 public:
  RestlessBuffer(LateQueue& queue, size_t chunk_bytes) : queue_(queue), chunk_bytes_(chunk_bytes) {}
  ~RestlessBuffer() override { queue_.run(); }

  void resize(size_t bytes) override {
    if (bytes == bytes_) return;
    queue_.run();
    if (chunk_bytes_ > 0) {
      chunks_.resize(divide_up(bytes, chunk_bytes_));
      for (Chunk& chunk : chunks_) {
        if (!chunk) chunk = allocate(chunk_bytes_);
      }
    } else {
      Chunk moved = allocate(bytes);
      if (bytes_ > 0) std::copy_n(chunks_[0].get(), std::min(bytes, bytes_), moved.get());
      chunks_.clear();
      chunks_.push_back(std::move(moved));
    }
    bytes_ = bytes;
  }

  std::byte* host_address(size_t offset) const override {
    if (chunk_bytes_ > 0) return chunks_.at(offset / chunk_bytes_).get() + offset % chunk_bytes_;
    return chunks_.empty() ? nullptr : chunks_[0].get() + offset;
  }
  std::byte* address(size_t offset) const override { return host_address(offset); }

 private:
  using Chunk = std::unique_ptr<std::byte, decltype([](std::byte* memory) { std::free(memory); })>;

  static Chunk allocate(size_t bytes) {
    const size_t whole = round_up(bytes + 1, kDiskBlock);
    Chunk chunk(static_cast<std::byte*>(std::aligned_alloc(kDiskBlock, whole)));
    std::fill_n(chunk.get(), whole, kGarbage);
    return chunk;
  }

  LateQueue& queue_;
  size_t chunk_bytes_;
  size_t bytes_ = 0;
  std::vector<Chunk> chunks_;
};

class LateOps final : public Ops {
 public:
  LateOps(Ops& cpu, LateQueue& queue) : cpu_(cpu), queue_(queue) {}

  bool supports(const OpSpec& spec) const override { return spec != OpSpec(KvType::kInt8) && cpu_.supports(spec); }
  size_t scratch_bytes(std::span<const OpSpec> specs, PassSize size) const override {
    return cpu_.scratch_bytes(specs, size);
  }
  size_t group_bytes(const MoeShape& shape, int rows) const override { return cpu_.group_bytes(shape, rows); }

  void begin(Path path, std::span<const Segment> segments, PassSize size, Ref<std::byte> scratch) override {
    later(&Ops::begin, path, std::vector(segments.begin(), segments.end()), size, scratch);
  }
  void round(Rows rows) override { later(&Ops::round, rows); }
  void scale(Rows in, float factor, Rows out, Write write) override { later(&Ops::scale, in, factor, out, write); }
  void rms_norm(const Norm& norm, Rows in, Rows out) override { later(&Ops::rms_norm, norm, in, out); }
  void convolve(const RowConvolution& convolution, Rows in, Rows out, Write write) override {
    later(&Ops::convolve, convolution, in, out, write);
  }
  void linear(const Projection& projection, Rows in, Rows out, Write write) override {
    later(&Ops::linear, projection, in, out, write);
  }
  void mlp(const MlpWeights& mlp, Rows in, Rows out, Write write) override { later(&Ops::mlp, mlp, in, out, write); }
  void read_streams(const StreamGate& gate, Rows streams, Rows gates, Rows out) override {
    later(&Ops::read_streams, gate, streams, gates, out);
  }
  void write_streams(const StreamsShape& shape, Rows branch, Rows gates, Rows streams) override {
    later(&Ops::write_streams, shape, branch, gates, streams);
  }
  void add_ngrams(const NgramMixer& mixer, Slice slice, Rows projected, Rows streams) override {
    later(&Ops::add_ngrams, mixer, slice, projected, streams);
  }
  void advance_ngrams(const NgramMixer& mixer, Slice slice, Rows projected) override {
    later(&Ops::advance_ngrams, mixer, slice, projected);
  }
  void delta_net(const DeltaNet& net, Slice slice, Rows projected, Rows out) override {
    later(&Ops::delta_net, net, slice, projected, out);
  }
  void attention(const Attention& attention, Slice slice, Rows projected, Rows rotation, Rows out) override {
    later(&Ops::attention, attention, slice, projected, rotation, out);
  }
  void store_keys(const Attention& attention, Slice slice, Rows projected, Rows rotation) override {
    later(&Ops::store_keys, attention, slice, projected, rotation);
  }
  void route(const Routing& routing) override { later(&Ops::route, routing); }
  void experts(const ExpertLayout& layout, const ExpertSet& set, const Routing& routing, Rows in,
               Rows outputs) override {
    queue_.add([=, this, &layout, some = std::vector(set.some.begin(), set.some.end())] {
      cpu_.experts(layout, {some, set.all, set.stride, set.shared}, routing, in, outputs);
    });
  }
  void combine(const Routing& routing, Rows outputs, Rows sum, Write write) override {
    later(&Ops::combine, routing, outputs, sum, write);
  }

 private:
  void later(auto operation, const auto&... operands) {
    queue_.add([=, this] { (cpu_.*operation)(operands...); });
  }

  Ops& cpu_;
  LateQueue& queue_;
};

class LateEncoderOps final : public EncoderOps {
 public:
  LateEncoderOps(EncoderOps& cpu, LateQueue& queue) : cpu_(cpu), queue_(queue) {}

  int chunk_rows() const override { return cpu_.chunk_rows(); }
  size_t matrix_bytes(const Matrix& matrix) const override { return cpu_.matrix_bytes(matrix); }
  size_t rounded_bytes(int rows, int width) const override { return cpu_.rounded_bytes(rows, width); }
  size_t attention_bytes(const FullAttention& attention) const override { return cpu_.attention_bytes(attention); }

  void load(const WeightMatrix& matrix, int first_panel, int count, const std::byte* panels) override {
    queue_.add([=, this, copy = std::vector(panels, panels + count * matrix.panel_bytes)] {
      cpu_.load(matrix, first_panel, count, copy.data());
    });
  }
  void layer_norm(const LayerNorm& norm, Rows in, Rows out) override { later(&EncoderOps::layer_norm, norm, in, out); }
  void round(Rows rows) override { later(&EncoderOps::round, rows); }
  void affine(const Affine& affine, Rows in, Rows out, Write write) override {
    later(&EncoderOps::affine, affine, in, out, write);
  }
  void store_rows(const FullAttention& attention, int first, Rows projected, Rows rotation) override {
    later(&EncoderOps::store_rows, attention, first, projected, rotation);
  }
  void attend(const FullAttention& attention, int first, Rows out) override {
    later(&EncoderOps::attend, attention, first, out);
  }

 private:
  void later(auto operation, auto... operands) {
    queue_.add([=, this] { (cpu_.*operation)(operands...); });
  }

  EncoderOps& cpu_;
  LateQueue& queue_;
};

class SharedMemoryDevice final : public Device {
 public:
  explicit SharedMemoryDevice(const DeviceSettings& settings)
      : cpu_(open_device(kCpuBackend, settings)),
        info_(cpu_->info()),
        ops_(cpu_->ops(), queue_),
        encoder_ops_(cpu_->encoder_ops(), queue_) {
    info_.backend = kName;
    info_.name = "a test device that shares the host's memory";
    info_.memory = MemoryKind::kShared;
    info_.free_bytes = SIZE_MAX;
  }

  const DeviceInfo& info() const override { return info_; }
  Ops& ops() override { return ops_; }
  EncoderOps& encoder_ops() override { return encoder_ops_; }

  std::unique_ptr<Buffer> create_buffer(size_t /*max_bytes*/) override {
    return std::make_unique<RestlessBuffer>(queue_, 0);
  }
  std::unique_ptr<Buffer> create_slot_buffer(size_t /*max_bytes*/, std::span<const size_t> slot_bytes) override {
    return std::make_unique<RestlessBuffer>(queue_, std::reduce(slot_bytes.begin(), slot_bytes.end()));
  }
  std::unique_ptr<Buffer> create_host_buffer(size_t /*bytes*/) override { return nullptr; }

  void write(Ref<void> target, std::span<const std::byte> source) override {
    queue_.add([=, this, copy = std::vector(source.begin(), source.end())] { cpu_->write(target, copy); });
  }
  void read(std::span<std::byte> target, Ref<const void> source) override {
    queue_.run();
    cpu_->read(target, source);
  }
  void clear(Ref<void> target, size_t bytes) override {
    queue_.add([=, this] { cpu_->clear(target, bytes); });
  }

  Fence mark() override { return {0, 1}; }
  void queue_after(Fence /*fence*/) override {}
  void wait(Fence fence) override {
    if (fence.number > 0) queue_.run();
  }
  void finish() override {
    queue_.run();
    if (std::filesystem::exists(kLossMarker)) fail("the test device is lost");
  }

 private:
  std::unique_ptr<Device> cpu_;
  DeviceInfo info_;
  LateQueue queue_;
  LateOps ops_;
  LateEncoderOps encoder_ops_;
};

[[maybe_unused]] const bool kIsRegistered = [] {
  add_gpu_backend({kName, [] { return false; },
                   [](const DeviceSettings& settings) -> std::unique_ptr<Device> {
                     return std::make_unique<SharedMemoryDevice>(settings);
                   }});
  return true;
}();

}  // namespace
}  // namespace sluice
