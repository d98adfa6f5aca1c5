#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

namespace sluice {

// Some of a device's memory. The expert cache, the KV cache and the workspace are buffers, and hand memory to one
// another by shrinking and growing.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  // Bytes that stay inside keep their values, and queued operations are not disturbed. New bytes are unspecified.
  virtual void resize(size_t bytes) = 0;
  // As resize(), but no byte keeps its value. So a device that would move the buffer need not hold it twice.
  virtual void renew(size_t bytes) { resize(bytes); }
  // Null if the host cannot reach this memory. Unless the buffer has chunks, resize() may move it.
  virtual std::byte* host_address(size_t offset) const = 0;
  // Then the disk cannot read straight into it, the host may be slow to read it, and resize() may move even chunks.
  virtual bool is_mapped_by_driver() const { return false; }
};

// A place in a buffer, which stays valid wherever the device moves the memory.
template <class Element>
struct Ref {
  const Buffer* buffer = nullptr;
  size_t offset = 0;  // In bytes.

  explicit operator bool() const { return buffer != nullptr; }
  bool operator==(const Ref&) const = default;
  Ref operator+(std::integral auto count) const { return {buffer, offset + count * sizeof(Element)}; }

  template <class Other>
  Ref<Other> as() const {
    return {buffer, offset};
  }

  // As a pointer converts: to a constant, and to untyped bytes.
  template <class Other>
  requires(std::is_convertible_v<Element*, Other*> && !std::is_same_v<Element, Other>) operator Ref<Other>() const {
    return as<Other>();
  }

  Element* on_host() const { return reinterpret_cast<Element*>(buffer->host_address(offset)); }
};

inline Ref<std::byte> start_of(const Buffer& buffer) { return {&buffer}; }

}  // namespace sluice
