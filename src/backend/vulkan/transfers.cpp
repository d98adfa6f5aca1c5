#include "backend/vulkan/transfers.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace sluice::vulkan {
namespace {

// Calls step(extent, done, count) for runs of at most `most` bytes that each lie in one allocation.
void for_each_run(Ref<const void> start, size_t bytes, size_t most, FunctionRef<void(Extent, size_t, size_t)> step) {
  for (size_t done = 0; done < bytes;) {
    const Extent extent = extent_of(start.as<const std::byte>() + done);
    if (extent.offset >= extent.allocation->bytes()) throw std::logic_error("a copy goes past a buffer's end");
    const size_t count = std::min({bytes - done, extent.bytes(), most});
    step(extent, done, count);
    done += count;
  }
}

void write_through(Ring& ring, Stream& stream, Ref<const void> target, std::span<const std::byte> source) {
  for_each_run(target, source.size(), ring.most_bytes(), [&](Extent extent, size_t done, size_t count) {
    stream.copy(extent, ring.put(source.subspan(done, count)), count);
  });
}

}  // namespace

Transfers::Transfers(Queues& queues)
    : queues_(queues),
      writes_(queues.context, queues.operations, kPieceBytes, Use::kUpload),
      readback_(queues.context, kPieceBytes, Use::kReadback) {}

void Transfers::write(Ref<const void> target, std::span<const std::byte> source) {
  Stream& stream = queues_.operations;
  stream.barrier(stream.commands());
  write_through(writes_, stream, target, source);
}

void Transfers::clear(Ref<const void> target, size_t bytes) {
  Stream& stream = queues_.operations;
  stream.barrier(stream.commands());
  for_each_run(target, bytes, SIZE_MAX, [&](Extent extent, size_t done, size_t count) {
    // Vulkan fills whole words only.
    if ((extent.offset | count) % sizeof(uint32_t) != 0)
      return write_through(writes_, stream, target.as<const std::byte>() + done, std::vector<std::byte>(count));
    queues_.context.vk.CmdFillBuffer(stream.commands(), extent.allocation->buffer(), extent.offset, count, 0);
  });
}

void Transfers::read_on(Stream& stream, std::span<std::byte> target, Ref<const void> source) {
  for_each_run(source, target.size(), readback_.bytes(), [&](Extent extent, size_t done, size_t count) {
    stream.barrier(stream.commands());
    stream.copy({&readback_}, extent, count);
    stream.finish();
    std::memcpy(target.data() + done, readback_.mapped(), count);
  });
}

// A driver limits how much it locks. After its first refusal, copies still work, only slower.
std::shared_ptr<void> Transfers::pin(std::span<std::byte> memory) {
  const size_t alignment = queues_.context.adapter.import_alignment;
  if (alignment == 0 || was_refused_pinning_ || memory.empty() || pinned_.contains(memory.data()) ||
      (reinterpret_cast<uintptr_t>(memory.data()) | memory.size()) % alignment != 0)
    return nullptr;
  try {
    pinned_.try_emplace(memory.data(), queues_.context, memory);
  } catch (const Error&) {
    was_refused_pinning_ = true;
    return nullptr;
  }
  return {memory.data(), [this](const std::byte* start) {
            queues_.settle();
            pinned_.erase(start);
          }};
}

std::optional<Extent> Transfers::find_pinned(std::span<const std::byte> memory) const {
  const auto next = pinned_.upper_bound(memory.data());
  if (next == pinned_.begin()) return std::nullopt;
  const auto& [start, allocation] = *std::prev(next);
  const size_t offset = reinterpret_cast<uintptr_t>(memory.data()) - reinterpret_cast<uintptr_t>(start);
  if (offset + memory.size() > allocation.bytes()) return std::nullopt;
  return Extent{&allocation, offset};
}

uint64_t Transfers::upload(std::span<const Upload> uploads) {
  Stream& stream = queues_.copies;
  stream.barrier(stream.commands());
  for (const Upload& one : uploads) {
    if (const std::optional<Extent> pinned = find_pinned(one.source)) {
      for_each_run(one.target, one.source.size(), SIZE_MAX, [&](Extent extent, size_t done, size_t count) {
        stream.copy(extent, {pinned->allocation, pinned->offset + done}, count);
      });
      continue;
    }
    if (!uploads_) uploads_.emplace(queues_.context, stream, kPieceBytes, Use::kUpload);
    write_through(*uploads_, stream, one.target, one.source);
  }
  return stream.submit();
}

uint64_t Transfers::download(std::span<std::byte> target, Ref<const void> source) {
  Stream& stream = queues_.copies;
  if (const std::optional<Extent> pinned = find_pinned(target)) {
    stream.barrier(stream.commands());
    for_each_run(source, target.size(), SIZE_MAX, [&](Extent extent, size_t done, size_t count) {
      stream.copy({pinned->allocation, pinned->offset + done}, extent, count);
    });
  } else {
    read_on(stream, target, source);
  }
  return stream.submit();
}

}  // namespace sluice::vulkan
