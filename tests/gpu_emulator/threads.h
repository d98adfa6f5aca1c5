#pragma once

// A kernel's threads, as fibers that take turns on the calling thread.

#include <array>
#include <cstdint>

#include "cuda_runtime_api.h"

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace gpu_emulator {

constexpr int kLanes = 32;
constexpr int kMaxBlockThreads = 1024;
constexpr size_t kMaxSharedBytes = 48 << 10;

alignas(16) inline std::array<std::byte, kMaxSharedBytes> dynamic_shared_memory;

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

void meet_block();

void meet_warp();
inline uint64_t warp_meetings = 0;

// Waits for the warp. Each lane's value stays valid until this lane meets it again.
template <class Value>
const Value* gather(const Value& own) {
  // Two sets, so that a lane can offer its next value while others still read the last.
  static std::array<std::array<Value, kLanes>, 2> values;
  Value* all = values[warp_meetings % 2].data();
  all[threadIdx.x % kLanes] = own;
  meet_warp();
  return all;
}

}  // namespace gpu_emulator
