#pragma once

#include <memory>

#include "backend/vulkan/adapter.h"

namespace sluice::vulkan {

// An opened GPU. It outlives everything that is made on it.
class Context {
 public:
  Context(std::unique_ptr<Instance> instance, Adapter opened);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { vk.DestroyDevice(device, nullptr); }

 private:
  std::unique_ptr<Instance> instance_;

 public:
  const Instance& vk;
  const Adapter adapter;
  const Level level;
  VkDevice device = VK_NULL_HANDLE;

  bool has_dots() const { return level != Level::kPlain && adapter.has_dots; }
};

// An object of a device, which is destroyed with this.
template <class Handle>
class Owned {
 public:
  using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned(const Context& context, Destroy destroy) : device_(context.device), destroy_(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { destroy_(device_, handle_, nullptr); }

  template <class Create, class Info>
  VkResult create(Create function, const Info& info) {
    Handle made = VK_NULL_HANDLE;
    const VkResult result = function(device_, &info, nullptr, &made);
    if (result == VK_SUCCESS) handle_ = made;
    return result;
  }

  operator Handle() const { return handle_; }

 private:
  VkDevice device_;
  Destroy destroy_;
  Handle handle_ = VK_NULL_HANDLE;
};

}  // namespace sluice::vulkan
