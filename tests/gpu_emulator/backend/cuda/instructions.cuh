#pragma once

// Stands in for the header of this name in src. The fragments' layouts are those of NVIDIA's PTX manual.

#include "cuda_fp16.h"

namespace sluice::cuda {

inline void await_inputs() {}
inline void prefetch_to_l2(const void* /*address*/) {}

template <class Element>
Element* dynamic_shared_memory() {
  return reinterpret_cast<Element*>(gpu_emulator::dynamic_shared_memory.data());
}

// Both shapes of product: a word holds a run of columns of A, or of rows of B.
template <class Left, class Right, class Sum>
void multiply_fragments(const uint32_t (&a)[4], uint32_t first, uint32_t second, Sum (&sums)[4]) {
  constexpr int kRun = sizeof(uint32_t) / sizeof(Left);
  struct Fragments {
    std::array<Left, kRun> a[4];
    std::array<Right, kRun> b[2];
  };
  const gpu_emulator::Gathered all(std::bit_cast<Fragments>(std::array{a[0], a[1], a[2], a[3], first, second}));
  const unsigned lane = threadIdx.x % gpu_emulator::kLanes;
  for (int part = 0; part < 4; ++part) {
    const Fragments rows = all.of_lane(lane / 4 * 4 + part);
    for (int column = 0; column < 2; ++column) {
      const Fragments columns = all.of_lane((lane % 4 * 2 + column) * 4 + part);
      for (int word = 0; word < 4; ++word) {
        for (int i = 0; i < kRun; ++i)
          sums[word % 2 * 2 + column] += static_cast<Sum>(rows.a[word][i]) * static_cast<Sum>(columns.b[word / 2][i]);
      }
    }
  }
}

inline void multiply_32_columns(const uint32_t (&codes)[4], uint32_t first, uint32_t second, int (&sums)[4]) {
  multiply_fragments<uint8_t, int8_t>(codes, first, second, sums);
}

inline void multiply_16_halves(const uint32_t (&halves)[4], uint32_t first, uint32_t second, float (&sums)[4]) {
  multiply_fragments<__half, __half>(halves, first, second, sums);
}

inline void load_transposed(const uint4* row, uint32_t (&words)[4]) {
  const gpu_emulator::Gathered rows(std::bit_cast<std::array<uint16_t, 8>>(*row));
  const unsigned lane = threadIdx.x % gpu_emulator::kLanes;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const unsigned upper = 8 * matrix + lane % 4 * 2;
    words[matrix] = rows.of_lane(upper)[lane / 4] | static_cast<uint32_t>(rows.of_lane(upper + 1)[lane / 4]) << 16;
  }
}

}  // namespace sluice::cuda
