#pragma once

#include <array>
#include <deque>
#include <vector>

#include "backend/vulkan/allocation.h"

namespace sluice::vulkan {

// Commands for one queue, which are gathered until they are submitted. Submissions are numbered from 1, and a timeline
// semaphore counts those that are done. Once one has failed, every later submit() and wait() fails too.
class Stream {
 public:
  Stream(const Context& context, uint32_t family);
  ~Stream();

  // The command buffer that is being written.
  VkCommandBuffer commands();
  // Makes what follows in `commands` wait for all that this stream has had before.
  void barrier(VkCommandBuffer commands) const;
  // Without a barrier.
  void copy(Extent target, Extent source, size_t bytes);

  // A command buffer of the caller's own, which goes from begin() to end(), to append() any number of times, and last
  // to recycle(), once it is no longer queued.
  VkCommandBuffer begin();
  void end(VkCommandBuffer commands) const;
  uint64_t append(VkCommandBuffer commands);  // Returns the number of the submission that will have it.
  void recycle(VkCommandBuffer commands) { spare_.push_back(commands); }

  // Commands from now on wait for a submission of another stream.
  void hold_until(const Stream& other, uint64_t number);
  // Returns the number at which all commands so far are done.
  uint64_t submit();
  void wait(uint64_t number);
  void finish() { wait(submit()); }
  void check_health() const { check(failure_, "computing"); }

 private:
  void close();
  void note(VkResult result);

  const Context& context_;
  const Instance& vk_;
  const bool computes_;
  VkQueue queue_ = VK_NULL_HANDLE;
  Owned<VkCommandPool> pool_;
  Owned<VkSemaphore> counter_;
  VkCommandBuffer open_ = VK_NULL_HANDLE;
  std::vector<VkCommandBuffer> batch_, spare_;
  std::deque<std::pair<uint64_t, VkCommandBuffer>> in_use_;  // By the submission that has each.
  VkSemaphore awaited_ = VK_NULL_HANDLE;
  uint64_t awaited_number_ = 0;
  uint64_t submitted_ = 0;
  uint64_t reached_ = 0;
  VkResult failure_ = VK_SUCCESS;
};

// Mapped memory through which the host hands bytes to a stream. The host fills one half while the other is read.
class Ring {
 public:
  Ring(const Context& context, Stream& stream, size_t half_bytes, Use use)
      : stream_(stream), memory_(context, 2 * half_bytes, use) {}

  size_t most_bytes() const { return memory_.bytes() / 2; }
  // The commands that read the result must be queued before the next call.
  Extent put(std::span<const std::byte> bytes);

 private:
  Stream& stream_;
  Allocation memory_;
  size_t half_ = 0;
  size_t used_ = 0;
  uint64_t other_half_read_ = 0;
};

}  // namespace sluice::vulkan
