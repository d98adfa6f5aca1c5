#include "backend/vulkan/buffers.h"

#include <algorithm>
#include <stdexcept>

#include "base/error.h"

namespace sluice::vulkan {

void Queues::settle() noexcept {
  try {
    copies.finish();
    operations.finish();
  } catch (const std::exception&) {
    context.vk.DeviceWaitIdle(context.device);
  }
}

DeviceBuffer::~DeviceBuffer() { keep_parts(0); }

Extent DeviceBuffer::at(size_t offset) const {
  const auto next = std::ranges::upper_bound(parts_, offset, {}, &Part::start);
  if (next == parts_.begin()) throw std::logic_error("an empty buffer was used");
  return {next[-1].allocation.get(), offset - next[-1].start};
}

std::vector<Address> DeviceBuffer::addresses_from(size_t offset) const {
  if (parts_.empty()) return {};
  std::vector<Address> addresses{at(offset).address()};
  for (const Part& part : parts_) {
    if (part.start > offset) addresses.push_back(part.allocation->address());
  }
  return addresses;
}

void DeviceBuffer::append(size_t start, size_t bytes, Use use) {
  parts_.push_back({start, std::make_unique<Allocation>(queues_.context, bytes, use)});
}

void DeviceBuffer::keep_parts(size_t count) {
  if (count >= parts_.size()) return;
  queues_.settle();
  queues_.moves += is_named_in_recordings_ ? 1 : 0;
  parts_.resize(count);
}

void DeviceBuffer::replace_last(size_t bytes) {
  std::unique_ptr<Allocation>& last = parts_.back().allocation;
  if (bytes == last->bytes()) return;
  auto next = std::make_unique<Allocation>(queues_.context, bytes, Use::kDevice);
  queues_.settle();
  Stream& stream = queues_.operations;
  stream.barrier(stream.commands());
  stream.copy({next.get()}, {last.get()}, std::min(bytes, last->bytes()));
  queues_.settle();
  queues_.moves += is_named_in_recordings_ ? 1 : 0;
  last = std::move(next);
}

void WholeBuffer::resize(size_t bytes) {
  if (bytes == 0 || parts_.empty()) return renew(bytes == 0 ? 0 : std::max(bytes, max_bytes_));
  if (bytes > parts_[0].allocation->bytes()) replace_last(std::max(bytes, max_bytes_));
}

void WholeBuffer::renew(size_t bytes) {
  if (!parts_.empty() && parts_[0].allocation->bytes() == bytes) return;
  keep_parts(0);
  if (bytes > 0) append(0, bytes, use_);
}

std::byte* WholeBuffer::host_address(size_t offset) const {
  if (parts_.empty()) return nullptr;
  const Allocation& allocation = *parts_[0].allocation;
  // A copy is far quicker than reading uncached memory.
  const bool is_readable = allocation.mapped() && (allocation.is_cached() || use_ == Use::kReadback);
  return is_readable ? allocation.mapped() + offset : nullptr;
}

CacheBuffer::CacheBuffer(Queues& queues, std::span<const size_t> piece_bytes, Holds holds)
    : DeviceBuffer(queues), piece_bytes_(piece_bytes.begin(), piece_bytes.end()) {
  // Kernels find pages through their segment, which each pass writes anew.
  is_named_in_recordings_ = holds == Holds::kSlots;
}

size_t CacheBuffer::pieces_per_allocation() const {
  return std::max<size_t>(1, kCacheAllocationBytes / piece_bytes_[0]);
}

void CacheBuffer::resize(size_t bytes) {
  // Where each allocation starts follows from the pieces alone, so only the last one ever changes.
  std::vector<size_t> starts;
  size_t end = 0;
  for (size_t piece = 0; end < bytes;) {
    starts.push_back(end);
    do {
      end += piece_bytes_[piece];
      piece = (piece + 1) % piece_bytes_.size();
    } while (end + piece_bytes_[piece] - starts.back() <= kCacheAllocationBytes);
  }
  keep_parts(starts.size());
  starts.push_back(std::min(end, round_up(bytes, kBufferGranule)));
  if (!parts_.empty()) replace_last(starts[parts_.size()] - parts_.back().start);
  for (size_t part = parts_.size(); part + 1 < starts.size(); ++part)
    append(starts[part], starts[part + 1] - starts[part], Use::kDevice);
}

std::byte* CacheBuffer::host_address(size_t offset) const {
  return parts_.empty() || !parts_[0].allocation->mapped() ? nullptr : at(offset).mapped();
}

}  // namespace sluice::vulkan
