#include "vision/tower.h"

#include <algorithm>

#include "model/row_writer.h"
#include "vision/tower_stages.h"

namespace sluice::vision {
namespace {

// Of the device's memory, at three times.
struct TowerBytes {
  TowerBytes(Device& device, const ModelSource& source, Size size) {
    const TowerLayout layout(device, source.tower().value(), size);
    const auto with = [&]<class Stage>(std::type_identity<Stage>, const auto&... block) {
      StageMemory memory(source, device, layout.rest, false);
      [[maybe_unused]] const Stage stage(memory, layout, block...);
      return round_up(memory.arena().used(), device.info().granule);
    };
    start = round_up(layout.rest.used(), device.info().granule);
    blocks = with(std::type_identity<EmbeddingStage>());
    for (int index = 0; index < layout.shape.blocks; ++index) {
      const std::string block = tower_block_prefix(index);
      blocks = std::max(
          {blocks, with(std::type_identity<AttentionStage>(), block), with(std::type_identity<MlpStage>(), block)});
    }
    merger = with(std::type_identity<MergerStage>());
  }

  size_t most() const { return std::max(blocks, merger); }

  size_t start, blocks, merger;
};

class TowerPass {
 public:
  struct Cancelled {};

  TowerPass(Device& device, const ModelSource& source, Size size, FunctionRef<bool()> is_cancelled)
      : device_(device),
        ops_(device.encoder_ops()),
        source_(source),
        is_cancelled_(is_cancelled),
        bytes_(device, source, size),
        buffer_(device.create_buffer(bytes_.most())),
        layout_(device, source.tower().value(), size, start_of(*buffer_)),
        writer_(device) {}

  std::vector<float> run(const TowerInput& image) {
    buffer_->resize(bytes_.start);
    write_positions();
    buffer_->resize(bytes_.blocks);
    add_patches(image);
    for (int index = 0; index < layout_.shape.blocks; ++index) {
      add_attention(tower_block_prefix(index));
      add_mlp(tower_block_prefix(index));
      device_.finish();  // Work that is already queued could not be cancelled.
    }
    buffer_->resize(bytes_.merger);
    return merge();
  }

 private:
  void write_positions() {
    const PatchGrid& grid = layout_.grid;
    const LearnedPositions positions(source_);
    writer_.write(layout_.x, [&](int patch, float* out) { positions.fill(grid, patch, out); });
    const PatchAngles angles(layout_.shape, grid);
    const int frequencies = layout_.rotation.width / 4;
    writer_.write(layout_.rotation, [&](int patch, float* out) {
      const auto [row, column] = grid.place_of(patch);
      for (const float* part : {angles.cosines(row), angles.cosines(column), angles.sines(row), angles.sines(column)})
        out = std::copy_n(part, frequencies, out);
    });
  }

  void add_patches(const TowerInput& image) {
    const auto stage = load<EmbeddingStage>();
    for_each_chunk([&](int first, Rows x) {
      const Rows pixels = stage.pixels.slice(0, x.count);
      writer_.write(pixels, [&](int row, float* out) {
        cut_patch(layout_.shape, image, layout_.grid.place_of(first + row), out);
      });
      apply(stage.kernel, pixels, x, Write::kAdd);
    });
  }

  void add_attention(const std::string& block) {
    const auto stage = load<AttentionStage>(block);
    for_each_chunk([&](int first, Rows x) {
      const Rows normed = stage.rows.slice(0, x.count), projected = stage.projected.slice(0, x.count);
      ops_.layer_norm(stage.norm, x, normed.columns(0, normed.width));
      apply(stage.qkv, normed, projected, Write::kSet);
      ops_.store_rows(stage.attention, first, projected, layout_.rotation.slice(first, x.count));
    });
    for_each_chunk([&](int first, Rows x) {
      const Rows mixed = stage.rows.slice(0, x.count);
      ops_.attend(stage.attention, first, mixed.columns(0, mixed.width));
      apply(stage.proj, mixed, x, Write::kAdd);
    });
  }

  void add_mlp(const std::string& block) {
    const auto stage = load<MlpStage>(block);
    for_each_chunk([&](int /*first*/, Rows x) {
      const Rows normed = stage.normed.slice(0, x.count), hidden = stage.hidden.slice(0, x.count);
      ops_.layer_norm(stage.norm, x, normed.columns(0, normed.width));
      apply(stage.up, normed, hidden.columns(0, hidden.width), Write::kSet);
      apply(stage.down, hidden, x, Write::kAdd);
    });
  }

  std::vector<float> merge() {
    const auto stage = load<MergerStage>();
    const Rows& x = layout_.x;
    const int patches = layout_.shape.cell_patches();
    for (int i = 0; i < patches; ++i) {
      const Rows one_of_each_cell{x.row(i), stage.joined.count, x.width, patches * x.stride};
      ops_.layer_norm(stage.norm, one_of_each_cell, stage.joined.columns(i * x.width, x.width));
    }
    apply_in_pieces(MergerStage::kUp, {{{}, stage.piece}, stage.up_bias, Activation::kExactGelu}, stage.joined,
                    stage.hidden);
    apply_in_pieces(MergerStage::kDown, {{{}, stage.piece}, stage.down_bias}, stage.hidden, stage.out);

    const size_t width = stage.out.width;
    std::vector<float> cells(stage.out.count * width);
    for (int cell = 0; cell < stage.out.count; ++cell)
      device_.read(std::as_writable_bytes(std::span(cells).subspan(cell * width, width)), stage.out.row(cell));
    return cells;
  }

  template <class Stage>
  Stage load(const auto&... block) {
    StageMemory memory(source_, device_, layout_.rest, true);
    return Stage(memory, layout_, block...);
  }

  void for_each_chunk(FunctionRef<void(int first, Rows x)> step) const {
    for (int first = 0; first < layout_.x.count; first += layout_.chunk_rows) {
      if (is_cancelled_()) throw Cancelled();
      step(first, layout_.x.slice(first, std::min(layout_.chunk_rows, layout_.x.count - first)));
    }
  }

  void apply(const Affine& affine, Rows in, Rows out, Write write) {
    ops_.round(in);
    ops_.affine(affine, in, out, write);
  }

  // `whole` has the bias of all rows, and room for one piece of the matrix.
  void apply_in_pieces(const char* name, const Affine& whole, Rows in, Rows out) {
    constexpr int kPiecePanels = MergerStage::kPieceRows / kPanelRows;
    const Tensor& tensor = source_.tensor(name);
    const Matrix& matrix = tensor.matrix;
    ops_.round(in);
    source_.stream_panels(tensor, [&](int first, int count, const std::byte* panels) {
      for (int panel = first; panel < first + count;) {
        const int start = panel / kPiecePanels * MergerStage::kPieceRows;
        const int rows = std::min(MergerStage::kPieceRows, matrix.rows - start);
        const WeightMatrix piece{make_matrix(matrix.format, rows, matrix.columns), whole.matrix.at};
        const int filled = panel % kPiecePanels;
        const int taken = std::min(piece.panels - filled, first + count - panel);
        ops_.load(piece, filled, taken, panels + (panel - first) * matrix.panel_bytes);
        panel += taken;
        if (filled + taken == piece.panels)
          ops_.affine({piece, whole.bias + start, whole.activation}, in, out.columns(start, rows), Write::kSet);
      }
    });
  }

  Device& device_;
  EncoderOps& ops_;
  const ModelSource& source_;
  FunctionRef<bool()> is_cancelled_;
  TowerBytes bytes_;
  std::unique_ptr<Buffer> buffer_;
  TowerLayout layout_;
  RowWriter writer_;
};

}  // namespace

EncodingMemory tower_memory(Device& device, const ModelSource& source, Size size) {
  const TowerShape& shape = source.tower().value();
  const TowerBytes bytes(device, source, size);
  const size_t positions = LearnedPositions::bytes(shape);
  const size_t cells = sizeof(float) * PatchGrid(shape, size).cells() * shape.out_width;
  if (device.info().has_own_memory()) return {std::max(positions, cells), bytes.most()};
  // Only the host's own buffer grows and shrinks from stage to stage.
  if (device.info().memory == MemoryKind::kShared) return {bytes.most() + std::max(positions, cells)};
  return {std::max({bytes.start + positions, bytes.blocks, bytes.merger + cells})};
}

std::optional<std::vector<float>> run_tower(Device& device, const ModelSource& source, const TowerInput& image,
                                            FunctionRef<bool()> is_cancelled) {
  try {
    return TowerPass(device, source, image.size, is_cancelled).run(image);
  } catch (const TowerPass::Cancelled&) {
    return std::nullopt;
  }
}

}  // namespace sluice::vision
