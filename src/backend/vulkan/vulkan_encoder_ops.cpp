// An encoder's operations, on the kernels that a decoder's prompts use.

#include "backend/vulkan/mixers.h"
#include "backend/vulkan/vulkan_ops.h"

namespace sluice::vulkan {
namespace {

// All rows are one segment, of which each chunk is a part.
struct StoredRows {
  // As the kernels read it.
  struct OnlySegment {
    SegmentAt segment;
    Address kv;
  };

  StoredRows(Arena& arena, const FullAttention& full)
      : attention(attention_over<ByHandle>(full)),
        kv_bytes(divide_up(full.rows, kPagePositions) * attention.page_bytes),
        kv(arena.take<std::byte>(kv_bytes)),
        queries(arena.rows(full.rows, attention.k_start)),
        segment(arena.take<OnlySegment>(1)) {}

  SegmentRows chunk(int first, int rows) const {
    return {.segment = address_of(segment), .rows = rows, .skipped = first};
  }

  Attention attention;
  size_t kv_bytes;
  Ref<std::byte> kv;
  Rows queries;
  Ref<OnlySegment> segment;
};

class VulkanEncoderOps final : public EncoderOps {
 public:
  explicit VulkanEncoderOps(Machine& machine) : machine_(machine), dispatcher_(machine.dispatcher) {}

  int chunk_rows() const override { return slice_rows(machine_.queues.context.adapter); }
  size_t matrix_bytes(const Matrix& matrix) const override { return matrix.bytes; }

  size_t rounded_bytes(int rows, int width) const override {
    return static_cast<size_t>(rows) * divide_up(width, kBlockColumns) *
           rounded_block_bytes(dispatcher_.context().level);
  }

  size_t attention_bytes(const FullAttention& attention) const override {
    Arena arena;
    StoredRows(arena, attention);
    return arena.used();
  }

  void load(const WeightMatrix& matrix, int first_panel, int count, const std::byte* panels) override {
    machine_.transfers.write(matrix.at + first_panel * matrix.panel_bytes, {panels, count * matrix.panel_bytes});
  }

  void layer_norm(const LayerNorm& norm, Rows in, Rows out) override {
    dispatcher_.run(
        {"layer_norm"},
        LayerNormArguments{resolve(in), resolve(out), address_of(norm.gain), address_of(norm.bias), norm.epsilon},
        {1, in.count});
  }

  void round(Rows /*rows*/) override {}

  void affine(const Affine& affine, Rows in, Rows out, Write write) override {
    machine_.products.project(Projection::of({affine.matrix}), {Path::kPrompt, in, out, finish_of(write)});
    const int gelu = affine.activation == Activation::kTanhGelu    ? kGeluByTanh
                     : affine.activation == Activation::kExactGelu ? kGeluByErf
                                                                   : kNoGelu;
    dispatcher_.run({"add_bias"},
                    AddBiasArguments{resolve(out.columns(0, affine.matrix.rows)), address_of(affine.bias), gelu},
                    Grid::columns(affine.matrix.rows, in.count));
  }

  void store_rows(const FullAttention& attention, int first, Rows projected, Rows rotation) override {
    Arena arena(attention.memory);
    const StoredRows stored(arena, attention);
    if (first == 0) {
      machine_.transfers.clear(stored.kv, stored.kv_bytes);
      const Address kv_blocks = address_of(stored.segment) + offsetof(StoredRows::OnlySegment, kv);
      const StoredRows::OnlySegment only{{.kv_blocks = kv_blocks, .block_pages = INT32_MAX}, address_of(stored.kv)};
      machine_.transfers.write(stored.segment, std::as_bytes(std::span(&only, 1)));
    }
    const SegmentRows chunk = stored.chunk(first, projected.count);
    store_keys(dispatcher_, stored.attention, {&chunk, 1}, projected, rotation, Queries::kPrepared);
    scale_rows(dispatcher_, projected.columns(0, stored.queries.width), 1, stored.queries.slice(first, projected.count),
               Write::kSet);
  }

  void attend(const FullAttention& attention, int first, Rows out) override {
    Arena arena(attention.memory);
    const StoredRows stored(arena, attention);
    const SegmentRows chunk = stored.chunk(first, out.count);
    vulkan::attend(dispatcher_, Path::kPrompt, stored.attention, {&chunk, 1}, stored.queries.slice(first, out.count),
                   {}, out, attention.rows);
  }

 private:
  Machine& machine_;
  Dispatcher& dispatcher_;
};

}  // namespace

std::unique_ptr<EncoderOps> make_encoder_ops(Machine& machine) { return std::make_unique<VulkanEncoderOps>(machine); }

}  // namespace sluice::vulkan
