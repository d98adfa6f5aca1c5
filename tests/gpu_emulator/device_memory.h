#pragma once

namespace gpu_emulator {

// Device memory can be touched only while one of these lives, so host code that reads it crashes as it would on a GPU.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();
};

bool is_locked(const void* host_memory);

}  // namespace gpu_emulator
