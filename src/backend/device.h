#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "backend/encoder_ops.h"
#include "backend/ops.h"

namespace sluice {

enum class MemoryKind : uint8_t {
  kHost,    // The host's own threads compute.
  kShared,  // An integrated GPU: it works beside the host, in the same RAM.
  kOwn,     // A discrete GPU.
};

struct DeviceInfo {
  std::string backend;  // As --device spells it. Saved states belong to one.
  std::string name;
  // What else decides its bits, such as the model of GPU and its driver. Saved states belong to that too.
  std::string arithmetic;
  MemoryKind memory = MemoryKind::kHost;
  size_t granule = 0;                   // Buffers hold multiples of this.
  size_t free_bytes = 0;                // Of its own memory, or of the RAM that its driver lets it share.
  size_t overhead_bytes = 0;            // What the process holds there besides buffers.
  size_t host_bytes = 0;                // What the back end may yet take of the host's memory.
  size_t most_buffer_bytes = SIZE_MAX;  // Of one that is not a cache.
  int slice_rows = 0;                   // Rows that a mixer takes at once to run at full speed.
  int block_bytes = 0;                  // Of a rounded block of activations.

  bool has_own_memory() const { return memory == MemoryKind::kOwn; }
};

// A point in one of a device's queues, which is reached once the work before it is done. The default one has been.
struct Fence {
  int queue = 0;
  uint64_t number = 0;
};

struct Upload {
  Ref<std::byte> target;
  std::span<const std::byte> source;
};

// Memory, and the order of the work on it. One thread uses a device at a time.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual Ops& ops() = 0;
  virtual EncoderOps& encoder_ops() = 0;

  // It starts empty. A device that cannot map memory piece by piece may take all `max_bytes` at the first resize().
  virtual std::unique_ptr<Buffer> create_buffer(size_t max_bytes) = 0;
  // For the expert cache, whose slots have these sizes in turn, over and over. No operand crosses from one to the next,
  // so the device may grow it by separate allocations.
  virtual std::unique_ptr<Buffer> create_slot_buffer(size_t max_bytes, std::span<const size_t> /*slot_bytes*/) {
    return create_buffer(max_bytes);
  }
  // For Segment::kv. A device whose kernels look up each page may grow it by separate allocations.
  virtual std::unique_ptr<Buffer> create_page_buffer(size_t max_bytes, size_t /*page_bytes*/) {
    return create_buffer(max_bytes);
  }
  // The host's memory, of a fixed size, into which operations can write. Null if the system grants none.
  virtual std::unique_ptr<Buffer> create_host_buffer(size_t bytes) = 0;
  // Makes copies to and from this memory quicker, for as long as the result lives.
  virtual std::shared_ptr<void> pin(std::span<std::byte> /*memory*/) { return nullptr; }
  // Whether Ops::fetch_experts() can read all that has been pinned.
  virtual bool fetches_experts() const { return false; }

  // These three take their turn among the operations. The host's end may be used again when they return.
  virtual void write(Ref<void> target, std::span<const std::byte> source) = 0;
  virtual void read(std::span<std::byte> target, Ref<const void> source) = 0;
  virtual void clear(Ref<void> target, size_t bytes) = 0;

  // These two run beside the operations, and both ends must stay as they are until their fence is reached. Without
  // queues for copies, they take their turn too.
  virtual Fence upload(std::span<const Upload> uploads, Fence /*after*/) {
    for (const Upload& one : uploads) write(one.target, one.source);
    return {};
  }
  virtual Fence download(std::span<std::byte> target, Ref<const void> source) {
    read(target, source);
    return {};
  }

  // After the operations that are queued so far.
  virtual Fence mark() = 0;
  // Operations that are queued from now on wait for the fence.
  virtual void queue_after(Fence fence) = 0;
  // The host waits: for a fence, and for all operations.
  virtual void wait(Fence fence) = 0;
  virtual void finish() = 0;
};

}  // namespace sluice
