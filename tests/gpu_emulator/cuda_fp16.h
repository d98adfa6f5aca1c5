#pragma once

// What nvcc gives a kernel: its keywords, vector types, half floats and built-in functions.

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <utility>

#include "threads.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

template <class Element>
struct alignas(2 * sizeof(Element)) Vector2 {
  Element x, y;
};

template <class Element>
struct alignas(4 * sizeof(Element)) Vector4 {
  Element x, y, z, w;
};

using __half = _Float16;
using __half2 = Vector2<__half>;
using char2 = Vector2<int8_t>;
using float2 = Vector2<float>;
using float4 = Vector4<float>;
using int4 = Vector4<int>;
using uint2 = Vector2<uint32_t>;
using uint4 = Vector4<uint32_t>;

inline int min(int first, int second) { return std::min(first, second); }
inline int max(int first, int second) { return std::max(first, second); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
#define __expf expf
inline float __fdividef(float x, float y) { return x / y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline int __float2int_rn(float x) { return std::isnan(x) ? 0 : static_cast<int>(std::lrint(x)); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline __half __ushort_as_half(uint16_t bits) { return std::bit_cast<__half>(bits); }
inline uint16_t __half_as_ushort(__half x) { return std::bit_cast<uint16_t>(x); }
inline __half __float2half(float x) { return static_cast<__half>(x); }
inline __half2 __floats2half2_rn(float x, float y) { return {__float2half(x), __float2half(y)}; }
inline float __half2float(__half x) { return x; }
inline float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = static_cast<uint64_t>(high) << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

template <class Value>
Value __ldg(const Value* address) {
  return *address;
}

template <class Value>
Value __ldcg(const Value* address) {
  return *address;
}

inline int atomicAdd(int* address, int value) { return std::exchange(*address, *address + value); }
inline void __syncthreads() { gpu_emulator::meet_block(); }
inline void __syncwarp() { gpu_emulator::meet_warp(); }

template <class Value>
Value __shfl_sync(unsigned /*lanes*/, Value value, int source, int width) {
  return gpu_emulator::gather(value)[threadIdx.x % gpu_emulator::kLanes / width * width + source % width];
}

template <class Value>
Value __shfl_xor_sync(unsigned /*lanes*/, Value value, int distance) {
  return gpu_emulator::gather(value)[threadIdx.x % gpu_emulator::kLanes ^ distance];
}
