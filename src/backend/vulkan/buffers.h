#pragma once

// Vulkan cannot be trusted to map memory into reserved addresses, as the CPU and CUDA do. So a buffer is one allocation
// or a list of them, and one that changes its size is replaced.

#include <memory>
#include <vector>

#include "backend/operands.h"
#include "backend/vulkan/stream.h"

namespace sluice::vulkan {

// A cache grows by allocations of about this size. Each live one adds to the cost of a submission, and the last is held
// twice while it is replaced.
constexpr size_t kCacheAllocationBytes = 64 * kMiB;
constexpr size_t kBufferGranule = 2 * kMiB;

// A GPU's queues, which all its buffers share.
struct Queues {
  explicit Queues(const Context& opened)
      : context(opened),
        operations(opened, opened.adapter.compute_family),
        copies(opened, opened.adapter.copy_family.value_or(opened.adapter.compute_family)) {}

  // Afterwards memory may be freed, even if the GPU has failed. It then reports that at its next use.
  void settle() noexcept;

  const Context& context;
  Stream operations;
  Stream copies;
  // Counts the times that memory has gone which a recorded step might name.
  uint64_t moves = 0;
};

class DeviceBuffer : public Buffer {
 public:
  explicit DeviceBuffer(Queues& queues) : queues_(queues) {}
  ~DeviceBuffer() override;

  bool is_empty() const { return parts_.empty(); }
  Extent at(size_t offset) const;
  // That of `offset`, and then those of the later allocations.
  std::vector<Address> addresses_from(size_t offset) const;

 protected:
  struct Part {
    size_t start;
    std::unique_ptr<Allocation> allocation;
  };

  void append(size_t start, size_t bytes, Use use);
  void keep_parts(size_t count);
  void replace_last(size_t bytes);

  Queues& queues_;
  std::vector<Part> parts_;
  bool is_named_in_recordings_ = true;
};

// One allocation. Once it is resized it holds its most bytes, since growing would need the old and the new side by
// side.
class WholeBuffer final : public DeviceBuffer {
 public:
  WholeBuffer(Queues& queues, size_t max_bytes, Use use) : DeviceBuffer(queues), max_bytes_(max_bytes), use_(use) {}

  void resize(size_t bytes) override;
  void renew(size_t bytes) override;
  std::byte* host_address(size_t offset) const override;

 private:
  size_t max_bytes_;
  Use use_;
};

// Pages of the KV cache or slots of the expert cache, none of which lies in two allocations.
class CacheBuffer final : public DeviceBuffer {
 public:
  enum class Holds : bool { kPages, kSlots };

  // The pieces have these sizes in turn, over and over.
  CacheBuffer(Queues& queues, std::span<const size_t> piece_bytes, Holds holds);

  void resize(size_t bytes) override;
  std::byte* host_address(size_t offset) const override;
  bool is_mapped_by_driver() const override { return true; }
  // Where all pieces are alike.
  size_t pieces_per_allocation() const;

 private:
  std::vector<size_t> piece_bytes_;
};

inline Extent extent_of(Ref<const void> ref) { return static_cast<const DeviceBuffer*>(ref.buffer)->at(ref.offset); }
inline Address address_of(Ref<const void> ref) { return ref ? extent_of(ref).address() : 0; }
inline RowsAt resolve(Rows rows) { return {address_of(rows.values), rows.stride, rows.width}; }
inline NormAt resolve(const Norm& norm) { return {address_of(norm.gain), norm.epsilon, norm.scale}; }

}  // namespace sluice::vulkan
