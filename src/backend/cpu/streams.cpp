// Reading and writing several residual streams.

#include <algorithm>
#include <array>

#include "backend/cpu/operations.h"

namespace sluice::cpu {
namespace {

constexpr int kLineFloats = kLineBytes / sizeof(float);

// One block of the output's columns for some rows: each stream's gates, and their weighted sum, all in the cache.
void mix_block(const Machine& machine, const StreamGate& gate, StreamScratch scratch, int block, Rows out) {
  const Kernels& kernels = machine.kernels;
  const int first = block * kBlockColumns;
  const int columns = std::min(kBlockColumns, gate.shape.width - first);
  // A stream may start inside a panel.
  alignas(64) float logits[kMostProductRows][kBlockColumns + kPanelRows];
  std::array<ProductRow, kMostProductRows> rows;
  for (int i = 0; i < out.count; ++i) {
    rows[i] = {scratch.hidden.row(i), blocks_of(scratch.hidden, i), logits[i]};
    std::fill_n(out.row(i) + first, columns, 0.0F);
  }
  for (int stream = 0; stream < gate.shape.count; ++stream) {
    const int column = stream * gate.shape.width + first;
    const int skipped = column % kPanelRows;
    // The rows lie too far apart for the processor to see them coming.
    for (int i = 0; i < out.count; ++i) {
      for (int at = 0; at < columns; at += kLineFloats) __builtin_prefetch(scratch.normed.row(i) + column + at, 0, 2);
    }
    kernels.multiply({gate.up.matrices[0], column / kPanelRows, divide_up(skipped + columns, kPanelRows), rows.data(),
                      out.count, scratch.hidden.precision, Write::kSet, machine.patterns.pattern()});
    for (int i = 0; i < out.count; ++i)
      kernels.add_gated(scratch.normed.row(i) + column, logits[i] + skipped, columns, out.row(i) + first);
  }
  for (int i = 0; i < out.count; ++i) {
    float* values = out.row(i) + first;
    if (gate.norm.scale != 1) kernels.scale(values, gate.norm.scale, nullptr, columns, values);
    if (out.rounded) kernels.quantize(values, columns, out.precision, blocks_of(out, i) + block);
  }
}

void read_some_rows(const Machine& machine, const StreamGate& gate, Rows streams, Rows gates, StreamScratch scratch,
                    Rows out) {
  const Kernels& kernels = machine.kernels;
  const StreamsShape& shape = gate.shape;
  const Rows &normed = scratch.normed, &hidden = scratch.hidden;
  const bool is_quantized = std::ranges::any_of(std::span(gate.down.matrices).first(gate.down.count),
                                                [](const Matrix& matrix) { return matrix.format.bits != 0; });
  machine.for_each_row(out.count, [&](int row) {
    for (int first = 0; first < normed.width; first += shape.width) {
      normalize(kernels, {gate.norm.gain + first, gate.norm.epsilon, 1.0F / static_cast<float>(shape.count)},
                streams.row(row) + first, shape.width, normed.row(row) + first);
    }
    if (is_quantized) kernels.quantize(normed.row(row), normed.width, normed.precision, blocks_of(normed, row));
  });
  project(machine, gate.down, normed, gates, Write::kSet);
  machine.for_each_row(out.count, [&](int row) {
    kernels.silu(gates.row(row), shape.rank, hidden.row(row));
    kernels.quantize(hidden.row(row), shape.rank, hidden.precision, blocks_of(hidden, row));
  });
  const int blocks = divide_up(shape.width, kBlockColumns);
  machine.pool.run(blocks * divide_up(out.count, kMostProductRows), [&](int task) {
    const int first = task / blocks * kMostProductRows;
    const int count = std::min(kMostProductRows, out.count - first);
    mix_block(machine, gate, {normed.slice(first, count), hidden.slice(first, count)}, task % blocks,
              out.slice(first, count));
  });
}

}  // namespace

StreamScratch StreamScratch::take(Arena& arena, const StreamsShape& shape, int rows) {
  // A spare block keeps the rows from falling into the same sets of the caches.
  Rows normed = arena.input_rows(rows, shape.joined_width() + kBlockColumns, sizeof(ActivationBlock));
  normed.width = shape.joined_width();
  return {normed, arena.input_rows(rows, shape.rank, sizeof(ActivationBlock))};
}

void read_streams(const Machine& machine, const StreamGate& gate, Rows streams, Rows gates, StreamScratch scratch,
                  Rows out, FunctionRef<void(const StreamScratch&)> on_inputs) {
  for (int first = 0; first < out.count; first += scratch.normed.count) {
    const int count = std::min(scratch.normed.count, out.count - first);
    const StreamScratch inputs{scratch.normed.slice(0, count).with(streams.precision),
                               scratch.hidden.slice(0, count).with(streams.precision)};
    read_some_rows(machine, gate, streams.slice(first, count), gates.slice(first, count), inputs,
                   out.slice(first, count));
    on_inputs(inputs);
  }
}

void write_streams(const Machine& machine, const StreamsShape& shape, Rows branch, Rows gates, Rows streams) {
  machine.for_each_row(streams.count, [&](int row) {
    for (int stream = 0; stream < shape.count; ++stream) {
      machine.kernels.add_scaled(branch.row(row), 2 * sigmoid(gates.row(row)[shape.weights_start() + stream]),
                                 shape.width, streams.row(row) + stream * shape.width);
    }
  });
}

}  // namespace sluice::cpu
