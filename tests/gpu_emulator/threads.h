#pragma once

// A kernel's threads, as fibers that take turns on the calling thread.

#include <array>
#include <cstdint>
#include <cstring>

#include "cuda_runtime_api.h"

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace gpu_emulator {

constexpr int kLanes = 32;
constexpr int kMaxBlockThreads = 1024;
constexpr size_t kMaxSharedBytes = 48 << 10;

alignas(16) inline std::array<std::byte, kMaxSharedBytes> dynamic_shared_memory;

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

void meet_block();

using Offer = std::array<uint32_t, 8>;
// Waits for the warp, and returns what each lane offered. That stays valid until the lane's next call.
const Offer* meet_warp(const Offer& offer);

template <class Value>
class Gathered {
 public:
  explicit Gathered(const Value& own) {
    static_assert(sizeof(Value) <= sizeof(Offer));
    Offer offer{};
    std::memcpy(offer.data(), &own, sizeof(Value));
    offers_ = meet_warp(offer);
  }

  Value of_lane(unsigned lane) const {
    Value value;
    std::memcpy(&value, offers_[lane].data(), sizeof(Value));
    return value;
  }

 private:
  const Offer* offers_;
};

}  // namespace gpu_emulator
