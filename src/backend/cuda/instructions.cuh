#pragma once

// All that the kernels need beyond C++ and CUDA's built-in functions. tests/gpu_emulator has a twin of this file.

#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

namespace sluice::cuda {

// What every card of this architecture or a later one can do. The threads are those of a multiprocessor.
#if __CUDA_ARCH__ >= 800
constexpr int kMostResidentThreads = 1536;
constexpr bool kMultipliesBf16 = true;
#else
constexpr int kMostResidentThreads = 1024;
constexpr bool kMultipliesBf16 = false;
#endif

// Every thread calls this before it touches anything but weights and segments, and some thread of every kernel must:
// a kernel waits only for the one before, which must in turn have waited.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, value);
#else
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value = max(value, __shfl_xor_sync(~0U, value, distance));
  return value;
#endif
}

__device__ inline int warp_sum(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0U, value);
#else
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
  return value;
#endif
}

// What is too large becomes the largest half.
__device__ inline uint32_t pack_finite_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto bits = [](float x) { return __half_as_ushort(__float2half(fabsf(x) > 65504 ? copysignf(65504, x) : x)); };
  return bits(low) | static_cast<uint32_t>(bits(high)) << 16;
#endif
}

// Otherwise the compiler works out each address near this one afresh, in 64 bits.
__device__ inline const std::byte* kept(const std::byte* address) {
  asm("" : "+l"(address));
  return address;
}

// Has the value worked out here, while a kernel waits anyway, and not where it is first used.
__device__ inline uint32_t early(uint32_t word) {
  asm volatile("" : "+r"(word));
  return word;
}

template <class Element>
__device__ inline Element* early(Element* address) {
  asm volatile("" : "+l"(address));
  return address;
}

__device__ inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

template <class Element>
__device__ inline Element* dynamic_shared_memory() {
  extern __shared__ uint4 quads[];
  return reinterpret_cast<Element*>(quads);
}

#define SLUICE_MMA_32(codes_type)                                               \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." codes_type                       \
      ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])              \
      : "r"(codes[0]), "r"(codes[1]), "r"(codes[2]), "r"(codes[3]), "r"(first), "r"(second))
#define SLUICE_MMA_16(codes_type)                                                                  \
  asm("mma.sync.aligned.m8n8k16.row.col.s32." codes_type ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])                                           \
      : "r"(codes[i]), "r"(i < 2 ? first : second))

template <bool kSignedCodes = false>
__device__ inline void multiply_32_columns(const uint32_t (&codes)[4], uint32_t first, uint32_t second,
                                           int (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSignedCodes) {
    SLUICE_MMA_32("s8");
  } else {
    SLUICE_MMA_32("u8");
  }
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (kSignedCodes) {
      SLUICE_MMA_16("s8");
    } else {
      SLUICE_MMA_16("u8");
    }
  }
#endif
}

#undef SLUICE_MMA_32
#undef SLUICE_MMA_16

__device__ inline void multiply_16_halves(const uint32_t (&halves)[4], uint32_t first, uint32_t second,
                                          float (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(halves[0]), "r"(halves[1]), "r"(halves[2]), "r"(halves[3]), "r"(first), "r"(second));
#else
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(halves[2 * i]), "r"(halves[2 * i + 1]), "r"(i == 0 ? first : second));
  }
#endif
}

// Only where kMultipliesBf16.
__device__ inline void multiply_16_bf16(const uint32_t (&left)[4], uint32_t first, uint32_t second, float (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(first), "r"(second));
#endif
}

// Each run of 8 lanes names the rows of one 8 x 8 matrix of halves in shared memory.
__device__ inline void load_transposed(const uint4* row, uint32_t (&words)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
}

// The copy may be under way until this thread calls await_copies(). What many blocks read is worth keeping in L1.
template <bool kThroughL1 = false>
__device__ inline void copy_to_shared(uint4* target, const uint4* source) {
#if __CUDA_ARCH__ >= 800
  const auto to = static_cast<uint32_t>(__cvta_generic_to_shared(target));
  const size_t from = __cvta_generic_to_global(source);
  if constexpr (kThroughL1) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  }
#else
  *target = *source;
#endif
}

__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

}  // namespace sluice::cuda
