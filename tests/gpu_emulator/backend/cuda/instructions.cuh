#pragma once

// Stands in for the header of this name in src. The fragments' layouts are those of NVIDIA's PTX manual.

#include <numeric>
#include <vector>

#include "cuda_fp16.h"
#include "races.h"

namespace sluice::cuda {

constexpr int kMostResidentThreads = 1024;
constexpr bool kMultipliesBf16 = true;

inline void await_earlier_kernels() { gpu_emulator::races::note_wait(); }
inline void let_next_kernel_start() { gpu_emulator::races::note_next_may_start(); }
inline const std::byte* kept(const std::byte* address) { return address; }
inline auto early(auto value) { return value; }
inline void prefetch_to_l2(const void* /*address*/) {}

inline uint32_t pack_finite_halves(float low, float high) {
  const auto bits = [](float x) { return __half_as_ushort(__float2half(std::clamp(x, -65504.0F, 65504.0F))); };
  return bits(low) | static_cast<uint32_t>(bits(high)) << 16;
}

inline int warp_max(int value) {
  const int* all = gpu_emulator::gather(value);
  return *std::max_element(all, all + gpu_emulator::kLanes);
}

inline int warp_sum(int value) {
  const int* all = gpu_emulator::gather(value);
  return static_cast<int>(std::accumulate(all, all + gpu_emulator::kLanes, 0U));
}

template <class Element>
Element* dynamic_shared_memory() {
  return reinterpret_cast<Element*>(gpu_emulator::dynamic_shared_memory.data());
}

// Every shape of product. The first lane to go on does it for the whole warp.
template <class Left, class Right, class Wide, class Sum>
__attribute__((no_sanitize("alignment", "bounds", "thread"))) void multiply_fragments(const uint32_t (&left)[4],
                                                                                      uint32_t first, uint32_t second,
                                                                                      Sum (&sums)[4]) {
  constexpr int kDepth = 32 / sizeof(Left);
  // Of rows of the left side, or columns of the right, four lanes hold two words each.
  static uint32_t rows[16][8], columns[8][8];
  static Sum products[16][8];
  static uint64_t computed_at;
  const unsigned group = threadIdx.x % gpu_emulator::kLanes / 4, part = threadIdx.x % 4;
  for (int word = 0; word < 4; ++word) rows[group + word % 2 * 8][part + word / 2 * 4] = left[word];
  columns[group][part] = first, columns[group][part + 4] = second;
  gpu_emulator::meet_warp();
  if (computed_at != gpu_emulator::warp_meetings) {
    computed_at = gpu_emulator::warp_meetings;
    Wide a[16 * kDepth], b[8 * kDepth];
    // The standard's algorithms would bring their checks along.
    for (int i = 0; i < 16 * kDepth; ++i) a[i] = reinterpret_cast<const Left*>(rows)[i];
    for (int i = 0; i < 8 * kDepth; ++i) b[i] = reinterpret_cast<const Right*>(columns)[i];
    for (int i = 0; i < 16 * 8; ++i) {
      Sum sum{};
      for (int at = 0; at < kDepth; ++at) sum += a[i / 8 * kDepth + at] * b[i % 8 * kDepth + at];
      products[i / 8][i % 8] = sum;
    }
  }
  for (int i = 0; i < 4; ++i) sums[i] += products[group + i / 2 * 8][2 * part + i % 2];
}

template <bool kSignedCodes = false>
void multiply_32_columns(const uint32_t (&codes)[4], uint32_t first, uint32_t second, int (&sums)[4]) {
  multiply_fragments<std::conditional_t<kSignedCodes, int8_t, uint8_t>, int8_t, int16_t>(codes, first, second, sums);
}

inline void multiply_16_halves(const uint32_t (&halves)[4], uint32_t first, uint32_t second, float (&sums)[4]) {
  multiply_fragments<__half, __half, float>(halves, first, second, sums);
}

struct Bf16 {
  uint16_t bits;

  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

inline void multiply_16_bf16(const uint32_t (&left)[4], uint32_t first, uint32_t second, float (&sums)[4]) {
  multiply_fragments<Bf16, Bf16, float>(left, first, second, sums);
}

inline void load_transposed(const uint4* row, uint32_t (&words)[4]) {
  const auto* rows = gpu_emulator::gather(std::bit_cast<std::array<uint16_t, 8>>(*row));
  const unsigned lane = threadIdx.x % gpu_emulator::kLanes;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const unsigned upper = 8 * matrix + lane % 4 * 2;
    words[matrix] = rows[upper][lane / 4] | static_cast<uint32_t>(rows[upper + 1][lane / 4]) << 16;
  }
}

inline std::vector<std::pair<uint4*, const uint4*>> copies_under_way[gpu_emulator::kMaxBlockThreads];

template <bool kThroughL1 = false>
void copy_to_shared(uint4* target, const uint4* source) {
  *target = {~0U, ~0U, ~0U, ~0U};
  copies_under_way[threadIdx.x].emplace_back(target, source);
}

inline void await_copies() {
  for (const auto& [target, source] : copies_under_way[threadIdx.x]) *target = *source;
  copies_under_way[threadIdx.x].clear();
}

}  // namespace sluice::cuda
