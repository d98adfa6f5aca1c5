#include "vision/tower.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "vision/tower_attention.h"

namespace sluice::vision {
namespace {

// Patches that go through a layer together.
constexpr int kChunk = 2 * kKeyBlock;

struct Cancelled {};

// The stages follow one another, so each lays out its buffers over the same memory.

struct EmbeddingBuffers {
  EmbeddingBuffers(Arena& arena, const TowerShape& shape)
      : kernel(arena, shape.width, shape.patch_values()),
        positions(arena, shape),
        pixels(FloatRows::take(arena, kChunk, shape.patch_values())),
        rounded(take_rounded_rows(arena, kChunk, shape.patch_values())) {}

  Linear kernel;
  LearnedPositions positions;
  FloatRows pixels;
  RoundedRows rounded;
};

struct AttentionBuffers {
  AttentionBuffers(Arena& arena, const TowerShape& shape, const PatchGrid& grid)
      : qkv(arena, 3 * shape.width, shape.width),
        proj(arena, shape.width, shape.width),
        rows(FloatRows::take(arena, kChunk, shape.width)),
        projected(FloatRows::take(arena, kChunk, 3 * shape.width)),
        rounded(take_rounded_rows(arena, kChunk, shape.width)),
        attention(arena, shape, grid) {}

  Linear qkv, proj;
  FloatRows rows, projected;
  RoundedRows rounded;
  TowerAttention attention;
};

struct MlpBuffers {
  MlpBuffers(Arena& arena, const TowerShape& shape)
      : up(arena, shape.mlp_width, shape.width),
        down(arena, shape.width, shape.mlp_width),
        normed(FloatRows::take(arena, kChunk, shape.width)),
        hidden(FloatRows::take(arena, kChunk, shape.mlp_width)),
        rounded(take_rounded_rows(arena, kChunk, shape.width)),
        rounded_hidden(take_rounded_rows(arena, kChunk, shape.mlp_width)) {}

  Linear up, down;
  FloatRows normed, hidden;
  RoundedRows rounded, rounded_hidden;
};

struct MergerBuffers {
  MergerBuffers(Arena& arena, const TowerShape& shape, const PatchGrid& grid)
      : weights(take_rounded_panels(arena, Linear::kStreamedRows, shape.cell_patches() * shape.width)),
        rounded(take_rounded_rows(arena, grid.cells(), shape.cell_patches() * shape.width)),
        out(FloatRows::take(arena, grid.cells(), shape.out_width)) {}

  RoundedPanels weights;
  RoundedRows rounded;
  FloatRows out;
};

struct NormWeights {
  NormWeights(const ModelSource& source, const std::string& name)
      : gains(read_vector(source, name)), biases(read_vector(source, name + ".bias")) {}

  std::vector<float> gains, biases;
};

class TowerPass {
 public:
  TowerPass(const Machine& machine, const ModelSource& source, Size size, std::byte* workspace,
            FunctionRef<bool()> is_cancelled)
      : machine_(machine),
        source_(source),
        shape_(source.tower().value()),
        grid_(shape_, size),
        is_cancelled_(is_cancelled),
        arena_(workspace),
        x_(FloatRows::take(arena_, grid_.patches(), shape_.width)) {}

  std::span<const float> run(const TowerInput& image) {
    embed(image);
    for (int index = 0; index < shape_.blocks; ++index) {
      const std::string block = tower_block_prefix(index);
      add_attention(block);
      add_mlp(block);
    }
    return merge();
  }

 private:
  void for_each_chunk(FunctionRef<void(int first, int count)> step) const {
    for (int first = 0; first < grid_.patches(); first += kChunk) {
      if (is_cancelled_()) throw Cancelled();
      step(first, std::min(kChunk, grid_.patches() - first));
    }
  }

  void normalize(const NormWeights& norm, int patch, float* out) const {
    machine_.kernels.layer_norm(x_.row(patch), shape_.width, norm.gains.data(), norm.biases.data(), out);
  }

  void normalize_chunk(const NormWeights& norm, int first, int count, FloatRows normed, RoundedRows out) const {
    machine_.pool.run(count, [&](int row) { normalize(norm, first + row, normed.row(row)); });
    round_rows(machine_, normed, count, out);
  }

  void embed(const TowerInput& image) {
    Arena arena = arena_;
    EmbeddingBuffers buffers(arena, shape_);
    buffers.kernel.load(machine_, source_, kPatchKernelName);
    buffers.positions.load(source_);
    for_each_chunk([&](int first, int count) {
      machine_.pool.run(count, [&](int row) {
        cut_patch(shape_, image, grid_.place_of(first + row), buffers.pixels.row(row));
        buffers.positions.fill(grid_, first + row, x_.row(first + row));
      });
      round_rows(machine_, buffers.pixels, count, buffers.rounded);
      buffers.kernel.apply(machine_, buffers.rounded, count, x_.from(first), Finish::kAdd);
    });
  }

  void add_attention(const std::string& block) {
    Arena arena = arena_;
    AttentionBuffers buffers(arena, shape_, grid_);
    const NormWeights norm(source_, block + "norm1");
    buffers.qkv.load(machine_, source_, block + "attn.qkv");
    buffers.proj.load(machine_, source_, block + "attn.proj");
    for_each_chunk([&](int first, int count) {
      normalize_chunk(norm, first, count, buffers.rows, buffers.rounded);
      buffers.qkv.apply(machine_, buffers.rounded, count, buffers.projected, Finish::kSet);
      buffers.attention.add(machine_, buffers.projected, first, count);
    });
    for_each_chunk([&](int first, int count) {
      buffers.attention.attend(machine_, first, count, buffers.rows);
      round_rows(machine_, buffers.rows, count, buffers.rounded);
      buffers.proj.apply(machine_, buffers.rounded, count, x_.from(first), Finish::kAdd);
    });
  }

  void add_mlp(const std::string& block) {
    Arena arena = arena_;
    MlpBuffers buffers(arena, shape_);
    const NormWeights norm(source_, block + "norm2");
    buffers.up.load(machine_, source_, block + "mlp.linear_fc1");
    buffers.down.load(machine_, source_, block + "mlp.linear_fc2");
    for_each_chunk([&](int first, int count) {
      normalize_chunk(norm, first, count, buffers.normed, buffers.rounded);
      buffers.up.apply(machine_, buffers.rounded, count, buffers.hidden, Finish::kGelu);
      round_rows(machine_, buffers.hidden, count, buffers.rounded_hidden);
      buffers.down.apply(machine_, buffers.rounded_hidden, count, x_.from(first), Finish::kAdd);
    });
  }

  std::span<const float> merge() {
    Arena arena = arena_;
    const MergerBuffers buffers(arena, shape_, grid_);
    const NormWeights norm(source_, "visual.merger.norm");
    const int cells = grid_.cells(), patches = shape_.cell_patches();
    // The residual stream is spent once it has been rounded, and a cell's row fits where its patches were.
    const FloatRows hidden{x_.values, patches * shape_.width};
    machine_.pool.run(cells, [&](int cell) {
      std::vector<float> joined(hidden.width);
      for (int i = 0; i < patches; ++i) normalize(norm, cell * patches + i, &joined[i * shape_.width]);
      buffers.rounded.scales[cell] =
          machine_.kernels.round_row(joined.data(), hidden.width, rows_from(buffers.rounded, cell).codes);
    });
    Linear::stream(machine_, source_, "visual.merger.linear_fc1", buffers.weights, buffers.rounded, cells, hidden);
    machine_.pool.run(cells, [&](int cell) {
      for (float& x : std::span(hidden.row(cell), hidden.width)) x *= std::erfc(-x / std::numbers::sqrt2_v<float>) / 2;
    });
    round_rows(machine_, hidden, cells, buffers.rounded);
    Linear::stream(machine_, source_, "visual.merger.linear_fc2", buffers.weights, buffers.rounded, cells, buffers.out);
    const size_t width = shape_.out_width;
    for (int cell = 0; cell < cells; ++cell)
      std::memmove(buffers.out.values + cell * width, buffers.out.row(cell), width * sizeof(float));
    return {buffers.out.values, cells * width};
  }

  const Machine& machine_;
  const ModelSource& source_;
  const TowerShape& shape_;
  PatchGrid grid_;
  FunctionRef<bool()> is_cancelled_;
  Arena arena_;
  FloatRows x_;  // The residual stream.
};

template <class Buffers>
size_t bytes_with(Arena arena, const auto&... arguments) {
  [[maybe_unused]] const Buffers buffers(arena, arguments...);
  return arena.used();
}

}  // namespace

size_t tower_workspace_bytes(const TowerShape& shape, Size size) {
  const PatchGrid grid(shape, size);
  Arena arena;
  FloatRows::take(arena, grid.patches(), shape.width);
  return std::max({bytes_with<EmbeddingBuffers>(arena, shape), bytes_with<AttentionBuffers>(arena, shape, grid),
                   bytes_with<MlpBuffers>(arena, shape), bytes_with<MergerBuffers>(arena, shape, grid)});
}

std::optional<std::span<const float>> run_tower(const Machine& machine, const ModelSource& source,
                                                const TowerInput& image, std::byte* workspace,
                                                FunctionRef<bool()> is_cancelled) {
  try {
    return TowerPass(machine, source, image.size, workspace, is_cancelled).run(image);
  } catch (const Cancelled&) {
    return std::nullopt;
  }
}

}  // namespace sluice::vision
