#pragma once

#include <cstddef>

#include "base/sizes.h"

namespace sluice {

// A fixed range of addresses of which only the start holds memory. The expert cache, the KV cache and the
// workspace are regions, so they can hand memory to one another without any pointer changing.
class Region {
 public:
  Region() = default;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  virtual std::byte* data() const = 0;
  // Bytes that stay inside keep their values; new ones are unspecified.
  virtual void resize(size_t bytes) = 0;
};

// Makes the system back these bytes with pages now, by writing a zero to one in every `stride`.
void touch_pages(std::byte* data, size_t bytes, size_t stride);

// Aligned for direct reads, and on huge pages where the system grants them.
class HostRegion final : public Region {
 public:
  static constexpr size_t kGranule = 2 * kMiB;

  explicit HostRegion(size_t max_bytes);
  ~HostRegion() override;

  std::byte* data() const override { return data_; }
  void resize(size_t bytes) override;

 private:
  size_t reserved_;
  size_t size_ = 0;
  void* mapping_;
  std::byte* data_;
};

}  // namespace sluice
