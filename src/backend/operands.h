#pragma once

// What operations compute on.

#include <array>
#include <span>

#include "backend/buffer.h"
#include "backend/data_layout.h"
#include "formats/layout/expert_layout.h"
#include "formats/layout/specs.h"

namespace sluice {

// Each operand is written once for two ways to name memory: by buffer and offset, as everything above the back ends
// does, and by address, as kernels do (backend/addresses.h).
namespace operand {

template <class Naming, class Element>
using At = typename Naming::template At<Element>;

// A view of activations, one row for each token.
template <class Naming>
struct Rows {
  At<Naming, float> values{};
  int count = 0;
  int width = 0;
  int stride = 0;  // The width, rounded up to whole blocks.
  // Rows that feed a matrix have room for a rounded copy in the back end's own form, which the operation
  // that writes them keeps current.
  At<Naming, std::byte> rounded{};
  int rounded_stride = 0;                  // In bytes.
  Precision precision = Precision::kFine;  // Of that copy, as it is written and as it is read.

  auto row(int index) const { return values + static_cast<size_t>(index) * stride; }
  auto rounded_row(int index) const { return rounded + static_cast<size_t>(index) * rounded_stride; }
  Rows slice(int first, int rows) const {
    return {row(first), rows, width, stride, rounded_row(first), rounded_stride, precision};
  }
  Rows with(Precision other) const { return {values, count, width, stride, rounded, rounded_stride, other}; }
  // Without the rounded copy.
  Rows columns(int first, int columns) const { return {values + first, count, columns, stride}; }
};

// Matrices that share an input. Their outputs lie side by side, each from the start of a panel.
template <class Naming>
struct Projection {
  static constexpr int kMaxMatrices = 5;

  std::array<typename Naming::Weights, kMaxMatrices> matrices;
  std::array<int, kMaxMatrices> starts{};
  int count = 0;
  int width = 0;

  static Projection of(std::initializer_list<typename Naming::Weights> all) {
    Projection projection;
    for (const auto& matrix : all) projection.add(matrix);
    return projection;
  }

  void add(const typename Naming::Weights& matrix) {
    matrices[count] = matrix;
    starts[count++] = width;
    width += matrix.panels * kPanelRows;
  }
};

// x / rms(x) * scale * gain
template <class Naming>
struct Norm {
  At<Naming, const float> gain{};
  float epsilon = 0;
  float scale = 1;
};

template <class Naming>
struct LayerNorm {
  At<Naming, const float> gain{};
  At<Naming, const float> bias{};
  float epsilon = 0;
};

// Successive rows of one sequence.
template <class Naming>
struct Segment {
  At<Naming, std::byte> recurrent{};  // The sequence's recurrent state.
  At<Naming, std::byte> kv{};         // Its KV pages.
  int position = 0;                   // Of the first row.
  int first_row = 0;                  // Within the slice.
  int rows = 0;
  // The last rows, which are computed like the others but leave the delta nets' state as it is before them.
  // A segment that has any is one row and its draft.
  int draft_tokens = 0;
};

template <class Naming>
struct DeltaNet {
  DeltaNetShape shape;
  At<Naming, const float> conv{};  // [taps][channels]
  At<Naming, const float> decay_rate{};
  At<Naming, const float> dt_bias{};
  Norm<Naming> norm;
  int z_start = 0;  // Columns of the projected rows; q, k and v start at 0.
  int b_start = 0;
  int a_start = 0;
  int state_tiles = 0;      // Runs of kStateColumns in a head.
  size_t state_offset = 0;  // From Segment::recurrent.
  size_t history_offset = 0;
};

template <class Naming>
struct Index {
  Norm<Naming> q_norm;
  Norm<Naming> k_norm;
  int q_start = 0;  // Columns of the projected rows.
  int k_start = 0;
  size_t pooled_offset = 0;  // Within a page.
  size_t ring_offset = 0;    // From Segment::recurrent.
};

template <class Naming>
struct Attention {
  AttentionShape shape;
  Norm<Naming> q_norm;
  Norm<Naming> k_norm;
  int k_start = 0;  // Columns of the projected rows; the queries start at 0.
  int v_start = 0;
  int padded_size = 0;   // head_size, rounded up to 16.
  size_t kv_offset = 0;  // Within a page.
  size_t page_bytes = 0;
  KvType kv_type = KvType::kF16;
  size_t head_bytes = 0;  // Of one KV head in a page.
  Index<Naming> index;
};

// With n = the streams, each normed apart and divided by their count, a read gives
// the sum over the streams of sigmoid(up(silu(down(n)))) * n.
template <class Naming>
struct StreamGate {
  StreamsShape shape;
  Norm<Naming> norm;
  Projection<Naming> down;  // A second matrix gives the logits of the streams' weights, if a write follows.
  Projection<Naming> up;
};

// With g = value * sigmoid(the signed root of (normed key . normed stream / sqrt(width))),
// a stream gains g + silu(the dilated convolution of normed g).
template <class Naming>
struct NgramMixer {
  NgramShape shape;
  Norm<Naming> key_norm;
  Norm<Naming> stream_norm;
  Norm<Naming> conv_norm;
  At<Naming, const float> conv{};  // [taps][joined_width]
  size_t history_offset = 0;       // From Segment::recurrent.
};

// out[row] = (base[0] + kernels[row][0]) * in[row] + (base[1] + kernels[row][1]) * in[row - 1], with one value of
// the kernels for each group of columns.
template <class Naming>
struct RowConvolution {
  At<Naming, const float> base{};  // [2][width]
  Rows<Naming> kernels;
  int first_kernel = 0;  // A column of `kernels`.
  int group = 0;
};

// The experts that each row chooses. A choice is numbered row * per_token + rank.
template <class Naming>
struct Routing {
  MoeShape shape;
  Rows<Naming> logits;
  int shared_gate_column = 0;
  At<Naming, int32_t> experts{};   // By choice, the largest logit first.
  At<Naming, float> weights{};     // By choice.
  At<Naming, std::byte> groups{};  // The choices sorted by expert, in the back end's own form.
  float scale = 1;                 // Of every expert's weight, the shared one's too.

  int choices() const { return logits.count * shape.per_token; }
  // The experts' outputs have a row for each choice, and then one for each row's shared expert.
  int output_rows() const { return choices() + (shape.shared_width > 0 ? logits.count : 0); }
  Rows<Naming> shared_outputs(Rows<Naming> outputs) const {
    return outputs.slice(choices(), output_rows() - choices());
  }
};

}  // namespace operand

// A matrix in a device's memory.
struct WeightMatrix : Matrix {
  Ref<const std::byte> at;
};

struct ByHandle {
  template <class Element>
  using At = Ref<Element>;
  using Weights = WeightMatrix;
};

using Rows = operand::Rows<ByHandle>;
using Projection = operand::Projection<ByHandle>;
using Norm = operand::Norm<ByHandle>;
using LayerNorm = operand::LayerNorm<ByHandle>;
using Segment = operand::Segment<ByHandle>;
using DeltaNet = operand::DeltaNet<ByHandle>;
using Attention = operand::Attention<ByHandle>;
using StreamGate = operand::StreamGate<ByHandle>;
using NgramMixer = operand::NgramMixer<ByHandle>;
using RowConvolution = operand::RowConvolution<ByHandle>;
using Routing = operand::Routing<ByHandle>;

struct MlpWeights {
  WeightMatrix gate, up, down;

  static MlpWeights of_expert(const ExpertLayout& layout, Ref<const std::byte> blob) {
    const Mlp& mlp = layout.matrices;
    return {{mlp.gate, blob}, {mlp.up, blob + mlp.gate.bytes}, {mlp.down, blob + (mlp.gate.bytes + mlp.up.bytes)}};
  }
};

// The rows of a pass that go through a mixer together. No sequence has two segments in one slice.
struct Slice {
  int first_segment = 0;
  int segments = 0;
  int first_row = 0;
  int rows = 0;
};

struct ExpertView {
  int id = 0;
  Ref<const std::byte> blob;
};

// Lets a GPU copy a layer's missing experts into its cache by itself, from pinned RAM.
//
// The host says beforehand where each expert is, and lists the slots that may be given up. The misses of a whole step
// take those in turn, and start over if there are more. So `places` and `victims` stay as they are during a step.
struct ExpertFetch {
  static constexpr int kMostChoices = 32;
  // A place is a slot. Above these bits it has that slot's turn in the list, counted from 1, or 0.
  static constexpr int kSlotBits = 20;
  static constexpr int32_t kNoPlace = -1;

  Ref<const std::byte> in_ram;  // The layer's experts, as far apart as the slots.
  Ref<std::byte> cache;
  size_t slot_bytes = 0;
  Ref<const int32_t> places;   // By expert.
  Ref<const int32_t> victims;  // At least as many as there are choices.
  int victim_count = 0;
  Ref<int32_t> misses;   // Those of the layers before. The next element gets the new count.
  Ref<int32_t> experts;  // These two get each choice's expert, and its slot.
  Ref<int32_t> slots;
};

// Some routed experts of a layer, or all of them at even distances. They lie in one buffer.
struct ExpertSet {
  std::span<const ExpertView> some;
  Ref<const std::byte> all;
  size_t stride = 0;
  const MlpWeights* shared = nullptr;  // The shared expert, if it belongs to the set.
};

}  // namespace sluice
