#pragma once

#include <vector>

#include "backend/arena.h"
#include "backend/backend.h"

namespace sluice {

// Computes experts from RAM on the CPU while a GPU runs the rest of a decode step. The CPU rounds their inputs to
// 15 bits where the GPU keeps 16, so the last bits of the result depend on which of them took an expert.
class CpuExperts {
 public:
  // Larger passes copy their experts.
  static constexpr int kMostRows = 64;

  static size_t bytes(const ModelConfig& config, const Backend& cpu);

  CpuExperts(const ModelConfig& config, Backend& gpu, Backend& cpu);

  // Waits for the GPU. `choices` is [row][rank].
  void fetch_inputs(std::span<const int32_t> choices, Rows in);
  // Like Backend::experts(), with `parts` on the GPU.
  void compute(const ExpertLayout& layout, std::span<const ExpertView> experts, Rows parts);

 private:
  struct Buffers {
    Buffers(Arena& arena, const ModelConfig& config, const Backend& cpu);

    Rows fetched, in, out;
    std::byte* scratch;
  };

  int per_token_;
  Backend& gpu_;
  Backend& cpu_;
  std::unique_ptr<Region> memory_;
  Arena arena_;
  Buffers buffers_;
  std::vector<int32_t> choices_;
};

}  // namespace sluice
