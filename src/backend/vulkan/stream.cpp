#include "backend/vulkan/stream.h"

#include <cstring>
#include <utility>

#include "base/stopwatch.h"

namespace sluice::vulkan {
namespace {

// Waking from a wait takes about 80 microseconds, and a streaming step waits in every layer, so the host polls first.
// An integrated GPU's steps are far longer, and a busy core would take power from it.
constexpr double kPollingSeconds = 0.004;

}  // namespace

Stream::Stream(const Context& context, uint32_t family)
    : context_(context),
      vk_(context.vk),
      computes_(family == context.adapter.compute_family),
      pool_(context, vk_.DestroyCommandPool),
      counter_(context, vk_.DestroySemaphore) {
  vk_.GetDeviceQueue(context.device, family, 0, &queue_);
  check(pool_.create(vk_.CreateCommandPool,
                     VkCommandPoolCreateInfo{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                             VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, family}),
        "starting");
  const VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                       VK_SEMAPHORE_TYPE_TIMELINE};
  check(counter_.create(vk_.CreateSemaphore, VkSemaphoreCreateInfo{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type}),
        "starting");
}

Stream::~Stream() { vk_.DeviceWaitIdle(context_.device); }

VkCommandBuffer Stream::commands() {
  if (!open_) open_ = begin();
  return open_;
}

void Stream::barrier(VkCommandBuffer commands) const {
  const VkPipelineStageFlags stages =
      VK_PIPELINE_STAGE_TRANSFER_BIT | (computes_ ? VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT : 0);
  const VkAccessFlags writes = VK_ACCESS_TRANSFER_WRITE_BIT | (computes_ ? VK_ACCESS_SHADER_WRITE_BIT : 0);
  const VkAccessFlags reads = VK_ACCESS_TRANSFER_READ_BIT | (computes_ ? VK_ACCESS_SHADER_READ_BIT : 0);
  const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, writes, reads | writes};
  vk_.CmdPipelineBarrier(commands, stages, stages, 0, 1, &all, 0, nullptr, 0, nullptr);
}

void Stream::copy(Extent target, Extent source, size_t bytes) {
  const VkBufferCopy region{source.offset, target.offset, bytes};
  vk_.CmdCopyBuffer(commands(), source.allocation->buffer(), target.allocation->buffer(), 1, &region);
}

VkCommandBuffer Stream::begin() {
  if (spare_.empty() && !in_use_.empty()) note(vk_.GetSemaphoreCounterValue(context_.device, counter_, &reached_));
  for (; !in_use_.empty() && in_use_.front().first <= reached_; in_use_.pop_front()) recycle(in_use_.front().second);
  VkCommandBuffer commands = VK_NULL_HANDLE;
  if (spare_.empty()) {
    const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_,
                                           VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    check(vk_.AllocateCommandBuffers(context_.device, &info, &commands), "recording commands");
  } else {
    commands = spare_.back();
    spare_.pop_back();
  }
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(vk_.BeginCommandBuffer(commands, &info), "recording commands");
  return commands;
}

// A semaphore alone does not make results visible to the host.
void Stream::end(VkCommandBuffer commands) const {
  const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                            VK_ACCESS_HOST_READ_BIT};
  vk_.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &all, 0,
                         nullptr, 0, nullptr);
  check(vk_.EndCommandBuffer(commands), "recording commands");
}

uint64_t Stream::append(VkCommandBuffer commands) {
  close();
  batch_.push_back(commands);
  return submitted_ + 1;
}

void Stream::hold_until(const Stream& other, uint64_t number) {
  if (&other == this || number <= other.reached_ || number <= awaited_number_) return;
  submit();  // What is already queued need not wait.
  awaited_ = other.counter_;
  awaited_number_ = number;
}

uint64_t Stream::submit() {
  check_health();
  close();
  if (batch_.empty()) return submitted_;
  const uint64_t number = submitted_ + 1;
  VkSemaphore awaited = std::exchange(awaited_, VK_NULL_HANDLE), counter = counter_;
  const uint32_t waits = awaited ? 1 : 0;
  const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
  const VkTimelineSemaphoreSubmitInfo numbers{
      VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, waits, &awaited_number_, 1, &number};
  const VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO,        &numbers,      waits, &awaited, &stages,
                          static_cast<uint32_t>(batch_.size()), batch_.data(), 1,     &counter};
  note(vk_.QueueSubmit(queue_, 1, &info, VK_NULL_HANDLE));
  batch_.clear();
  return submitted_ = number;
}

void Stream::wait(uint64_t number) {
  check_health();
  if (number <= reached_) return;
  if (number > submitted_) submit();
  const double polling_seconds = context_.adapter.shares_memory() ? 0 : kPollingSeconds;
  for (const Stopwatch polling; polling.seconds() < polling_seconds;) {
    note(vk_.GetSemaphoreCounterValue(context_.device, counter_, &reached_));
    if (number <= reached_) return;
  }
  VkSemaphore counter = counter_;
  const VkSemaphoreWaitInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &counter, &number};
  note(vk_.WaitSemaphores(context_.device, &info, UINT64_MAX));
  reached_ = number;
}

void Stream::close() {
  if (!open_) return;
  VkCommandBuffer commands = std::exchange(open_, VK_NULL_HANDLE);
  end(commands);
  batch_.push_back(commands);
  in_use_.emplace_back(submitted_ + 1, commands);
}

void Stream::note(VkResult result) {
  if (failure_ == VK_SUCCESS) failure_ = result;
  check_health();
}

Extent Ring::put(std::span<const std::byte> bytes) {
  if (used_ + bytes.size() > most_bytes()) {
    stream_.wait(std::exchange(other_half_read_, stream_.submit()));
    half_ = 1 - half_;
    used_ = 0;
  }
  const Extent place{&memory_, half_ * most_bytes() + used_};
  std::memcpy(place.mapped(), bytes.data(), bytes.size());
  used_ += round_up(bytes.size(), kLineBytes);
  return place;
}

}  // namespace sluice::vulkan
