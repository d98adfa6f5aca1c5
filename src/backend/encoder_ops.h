#pragma once

#include "backend/operands.h"
#include "base/sizes.h"

namespace sluice {

enum class Activation : uint8_t { kNone, kTanhGelu, kExactGelu };

// activation(matrix * x + bias). The matrix is what EncoderOps::load() made of it, and the bias fills whole panels.
struct Affine {
  WeightMatrix matrix;
  Ref<const float> bias;
  Activation activation = Activation::kNone;
};

// Attention in which every row sees all others.
struct FullAttention {
  int heads = 0;
  int head_size = 0;
  int rows = 0;
  Ref<std::byte> memory;  // All rows' queries, keys and values, in the back end's own form.
};

// For a back end that attends with a decoder's kernels, on rows of [q | k | v] and a KV cache of one layer.
template <class Naming>
operand::Attention<Naming> attention_over(const FullAttention& full) {
  const int width = full.heads * full.head_size, padded_size = round_up(full.head_size, kPanelRows);
  const size_t head_bytes = kv_head_bytes(KvType::kF16, padded_size);
  return {.shape = {.heads = full.heads, .kv_heads = full.heads, .head_size = full.head_size, .causal = false},
          .k_start = width,
          .v_start = 2 * width,
          .padded_size = padded_size,
          .page_bytes = full.heads * head_bytes,
          .head_bytes = head_bytes};
}

// The operations of an encoder such as the vision tower, which has biases and no cache, and whose weights meet so
// many rows that a back end may first bring them into a form of its own. They are queued among those of Ops.
class EncoderOps {
 public:
  virtual ~EncoderOps() = default;

  // How many rows should go through a layer together.
  virtual int chunk_rows() const = 0;
  virtual size_t matrix_bytes(const Matrix& matrix) const = 0;
  // Of Rows::rounded. Such rows can be cut short, but not sliced otherwise.
  virtual size_t rounded_bytes(int rows, int width) const = 0;
  virtual size_t attention_bytes(const FullAttention& attention) const = 0;

  // Brings in some of the matrix's panels from the host, which may use their memory again on return.
  virtual void load(const WeightMatrix& matrix, int first_panel, int count, const std::byte* panels) = 0;

  virtual void layer_norm(const LayerNorm& norm, Rows in, Rows out) = 0;
  // Must come between writing rows and affine().
  virtual void round(Rows rows) = 0;
  // With kAdd, there must be no activation.
  virtual void affine(const Affine& affine, Rows in, Rows out, Write write) = 0;

  // Rotates and keeps a chunk of [q | k | v], which it may overwrite. Chunks come in order, from row 0. A row of
  // `rotation` is the cosines of half a head, then the sines.
  virtual void store_rows(const FullAttention& attention, int first, Rows projected, Rows rotation) = 0;
  // One chunk's result, once all are stored.
  virtual void attend(const FullAttention& attention, int first, Rows out) = 0;
};

}  // namespace sluice
