// An encoder's operations, on the kernels that a decoder's prompts use.

#include "backend/cuda/cuda_ops.h"
#include "backend/cuda/operations.h"

namespace sluice {
namespace {

using raw::resolve;

// Each chunk is a segment of one sequence.
struct StoredRows {
  StoredRows(raw::Arena& arena, const FullAttention& full)
      : attention(attention_over<raw::ByAddress>(full)),
        kv_bytes(divide_up(full.rows, kPagePositions) * attention.page_bytes),
        kv(arena.take<std::byte>(kv_bytes)),
        queries(arena.rows(full.rows, attention.k_start)),
        segments(arena.take<raw::Segment>(divide_up(full.rows, kCudaSliceRows))) {}

  cuda::Segments chunk(int first) const { return {segments + first / kCudaSliceRows, 1}; }

  raw::Attention attention;
  size_t kv_bytes;
  std::byte* kv;
  raw::Rows queries;
  raw::Segment* segments;
};

class CudaEncoderOps final : public EncoderOps {
 public:
  explicit CudaEncoderOps(cuda::Queue queue) : queue_(queue) {}

  int chunk_rows() const override { return kCudaSliceRows; }
  size_t matrix_bytes(const Matrix& matrix) const override { return matrix.bytes; }
  size_t rounded_bytes(int rows, int width) const override { return static_cast<size_t>(rows) * rounded_stride(width); }

  size_t attention_bytes(const FullAttention& attention) const override {
    raw::Arena arena;
    StoredRows(arena, attention);
    return arena.used();
  }

  void load(const WeightMatrix& matrix, int first_panel, int count, const std::byte* panels) override {
    upload(resolve(matrix.at.as<std::byte>()) + first_panel * matrix.panel_bytes, panels, count * matrix.panel_bytes);
  }

  void layer_norm(const LayerNorm& norm, Rows in, Rows out) override {
    cuda::layer_norm(queue_, resolve(norm), resolve(in), resolve(out));
  }

  void round(Rows rows) override { cuda::round_rows(queue_, input(rows)); }

  void affine(const Affine& affine, Rows in, Rows out, Write write) override {
    cuda::multiply(queue_, Path::kPrompt, raw::Projection::of({resolve(affine.matrix)}), {}, input(in), resolve(out),
                   write);
    cuda::add_bias(queue_, resolve(affine.bias), affine.activation, resolve(out));
  }

  void store_rows(const FullAttention& attention, int first, Rows projected, Rows rotation) override {
    const StoredRows stored = stored_rows(attention);
    if (first == 0) {
      cuda::check(cudaMemsetAsync(stored.kv, 0, stored.kv_bytes, queue_.stream), "clearing memory");
      std::vector<raw::Segment> segments;
      for (int at = 0; at < attention.rows; at += kCudaSliceRows)
        segments.push_back({.kv = stored.kv, .position = at, .rows = std::min(kCudaSliceRows, attention.rows - at)});
      upload(stored.segments, segments.data(), segments.size() * sizeof(raw::Segment));
    }
    const raw::Rows rows = resolve(projected);
    cuda::store_rows(queue_, stored.attention, stored.chunk(first), rows, resolve(rotation));
    cuda::scale(queue_, rows.columns(0, stored.queries.width), 1, stored.queries.slice(first, rows.count), Write::kSet);
  }

  void attend(const FullAttention& attention, int first, Rows out) override {
    const StoredRows stored = stored_rows(attention);
    cuda::attend_to_stored(queue_, stored.attention, stored.chunk(first), attention.rows,
                           stored.queries.slice(first, out.count), resolve(out));
  }

 private:
  static int rounded_stride(int width) {
    return divide_up(width, kBlockColumns) * static_cast<int>(sizeof(cuda::WideBlock));
  }

  static cuda::Input input(Rows rows) {
    rows.rounded_stride = rounded_stride(rows.width);
    return {resolve(rows)};
  }

  static StoredRows stored_rows(const FullAttention& attention) {
    raw::Arena arena(resolve(attention.memory));
    return {arena, attention};
  }

  // From pageable memory, the call returns once the bytes are staged.
  void upload(void* target, const void* source, size_t bytes) const {
    cuda::check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, queue_.stream), "copying");
  }

  cuda::Queue queue_;
};

}  // namespace

std::unique_ptr<EncoderOps> make_cuda_encoder_ops(cuda::Queue queue) { return std::make_unique<CudaEncoderOps>(queue); }

}  // namespace sluice
