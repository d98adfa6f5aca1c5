#pragma once

#include <map>

#include "backend/device.h"
#include "backend/vulkan/buffers.h"

namespace sluice::vulkan {

// Copies between the host and a GPU's buffers, as Device describes them. Pinned memory is copied directly, and all
// other goes through mapped memory of a fixed size.
class Transfers {
 public:
  static constexpr size_t kPieceBytes = 4 * kMiB;
  // Two halves for each ring, and one piece on its way back.
  static constexpr size_t kMostHostBytes = 5 * kPieceBytes;

  explicit Transfers(Queues& queues);
  ~Transfers() { queues_.settle(); }

  void write(Ref<const void> target, std::span<const std::byte> source);
  void read(std::span<std::byte> target, Ref<const void> source) { read_on(queues_.operations, target, source); }
  void clear(Ref<const void> target, size_t bytes);

  std::shared_ptr<void> pin(std::span<std::byte> memory);
  // These two use the stream of copies, and return the number of its submission.
  uint64_t upload(std::span<const Upload> uploads);
  uint64_t download(std::span<std::byte> target, Ref<const void> source);

 private:
  void read_on(Stream& stream, std::span<std::byte> target, Ref<const void> source);
  std::optional<Extent> find_pinned(std::span<const std::byte> memory) const;

  Queues& queues_;
  Ring writes_;
  std::optional<Ring> uploads_;
  Allocation readback_;
  std::map<const std::byte*, Allocation> pinned_;
  bool was_refused_pinning_ = false;
};

}  // namespace sluice::vulkan
