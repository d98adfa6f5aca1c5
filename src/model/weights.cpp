#include "model/weights.h"

#include "backend/arena.h"

namespace sluice {
namespace {

bool is_in_core(const ModelSource& source, const Tensor& tensor) {
  return tensor.part == Tensor::Part::kCore &&
         (tensor.role != Tensor::Role::kEmbeddings || source.config().tied_embeddings);
}

// Of as many of these tensors as fit in `most`, and at least one.
size_t bytes_of_first(const ModelSource& source, std::span<const Tensor> tensors, size_t most) {
  Arena arena;
  for (const Tensor& tensor : tensors) {
    const size_t before = arena.used();
    if (is_in_core(source, tensor)) arena.take<std::byte>(tensor.bytes());
    if (before > 0 && arena.used() > most) return before;
  }
  return arena.used();
}

}  // namespace

size_t Weights::bytes(const ModelSource& source) { return bytes_of_first(source, source.tensors(), SIZE_MAX); }

Weights::Weights(const ModelSource& source, Device& device) : config_(source.config()) {
  Arena arena;
  size_t buffer_bytes = 0;
  for (std::span rest(source.tensors()); !rest.empty(); rest = rest.subspan(1)) {
    const Tensor& tensor = rest.front();
    WeightMatrix& loaded = tensors_[tensor.name] = {tensor.matrix};
    if (!is_in_core(source, tensor)) continue;
    if (arena.used() == buffer_bytes) {
      buffer_bytes = bytes_of_first(source, rest, device.info().most_buffer_bytes);
      buffers_.emplace_back(device.create_buffer(buffer_bytes))->resize(buffer_bytes);
      arena = Arena(start_of(*buffers_.back()));
    }
    const Ref<std::byte> place = arena.take<std::byte>(tensor.bytes());
    source.read_tensor(tensor,
                       [&](size_t offset, std::span<const std::byte> piece) { device.write(place + offset, piece); });
    loaded.at = place;
  }
  device.finish();
}

}  // namespace sluice
