#include "formats/peers/expert_blobs.h"

#include <algorithm>

#include "base/error.h"

namespace sluice {
namespace {

// The same part of every blob in a file, as if they lay end to end.
class StackedPart final : public ByteSource {
 public:
  StackedPart(const ByteSource& file, uint64_t stride, const BlobLayout::Part& part)
      : file_(file), stride_(stride), offset_(part.offset), bytes_(part.bytes) {}

  std::string name() const override { return file_.name(); }
  uint64_t size() const override { return file_.size() / stride_ * bytes_; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const size_t count = std::min<uint64_t>(out.size(), bytes_ - offset % bytes_);
      file_.read(offset / bytes_ * stride_ + offset_ + offset % bytes_, out.first(count));
      offset += count;
      out = out.subspan(count);
    }
  }

 private:
  const ByteSource& file_;
  uint64_t stride_;
  uint64_t offset_;
  uint64_t bytes_;
};

void check_parts(const BlobLayout& layout) {
  std::vector<BlobLayout::Part> parts = layout.parts;
  std::ranges::sort(parts, {}, &BlobLayout::Part::offset);
  uint64_t end = 0;
  for (const BlobLayout::Part& part : parts) {
    if (part.offset < end) fail("{}: {} overlaps the part before it", layout.origin, part.name);
    end = part.offset + part.bytes;
    if (end > layout.stride)
      fail("{}: {} ends at byte {}, but an expert has {} bytes", layout.origin, part.name, end, layout.stride);
  }
}

}  // namespace

std::string layer_file(const std::string& folder, size_t layer) {
  return fmt::format("{}/layer_{:02}.bin", folder, layer);
}

void add_expert_blobs(const FileSet& files, const std::string& folder, const BlobLayout& layout,
                      const ModelConfig& config, TensorTable& table) {
  check_parts(layout);
  const std::string prefix = table.text_prefix();
  const int experts = config.moe.experts;
  for (size_t layer = 0; layer < config.layers.size(); ++layer) {
    if (!config.layers[layer].routed) continue;
    const ByteSource& file = table.keep(open_weight_file(files, layer_file(folder, layer)));
    if (file.size() != experts * layout.stride) {
      fail("{} has {} bytes, but {} experts of {} bytes take {}; it is truncated or belongs to another model",
           file.name(), file.size(), experts, layout.stride, experts * layout.stride);
    }
    for (const BlobLayout::Part& part : layout.parts) {
      const ByteSource& stack = table.keep(std::make_shared<StackedPart>(file, layout.stride, part));
      Shape shape = part.shape;
      shape.insert(shape.begin(), experts);
      table.add({fmt::format("{}layers.{}.mlp.switch_mlp.{}", prefix, layer, part.name), part.type, std::move(shape),
                 &stack, 0, stack.size()});
    }
  }
}

}  // namespace sluice
