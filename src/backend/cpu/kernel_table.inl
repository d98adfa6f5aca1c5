// Every kernel, written once over the primitives of the file that includes this one.

// Each part uses the ones before it.
// clang-format off
#include "backend/cpu/vector_math.inl"
#include "backend/cpu/row_kernels.inl"
#include "backend/cpu/codecs.inl"
#include "backend/cpu/codebook_levels.inl"
#include "backend/cpu/superblocks.inl"
#include "backend/cpu/dots.inl"
#include "backend/cpu/direct_tiles.inl"
#include "backend/cpu/wide_tiles.inl"
#include "backend/cpu/product_kernels.inl"
#include "backend/cpu/delta_kernels.inl"
#include "backend/cpu/attention_kernels.inl"
// clang-format on

template <class Unit = VectorUnit>
constexpr Kernels make_kernels(const char* name) {
  return {name,         multiply<Unit>, quantize,     sum_of_squares, dot,          scale,
          add_scaled,   gate_silu,      gate_sigmoid, add_gated,      silu,         convolve,
          weigh_logits, tally_from,     delta_rule,   attend,         score_blocks, read_through};
}
