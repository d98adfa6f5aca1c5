#include <algorithm>
#include <array>

#include "backend/cpu/operations.h"
#include "base/stopwatch.h"

namespace sluice::cpu {
namespace {

constexpr int kTaskTokens = kMostProductRows;
constexpr size_t kShortestTaskBytes = 32 * kKiB, kShortTaskBytes = 128 * kKiB, kLongTaskBytes = 512 * kKiB;
constexpr int kTasksPerThread = 8;
// With no more tokens than this, a product waits for memory and not for arithmetic.
constexpr int kFewTokens = 2;
constexpr int kMaxWaveTokens = 512;
constexpr int kBlockPanels = kBlockColumns / kPanelRows;

using TaskRows = std::array<ProductRow, kTaskTokens>;

// Long enough for prefetching to pay, short enough for the threads to finish together. Even a single expert's product
// is cut up for all threads, since one core reads only a part of what memory delivers.
size_t task_bytes(const Machine& machine, size_t all_bytes, int tokens) {
  if (tokens > kFewTokens) return kShortTaskBytes;
  const size_t share = all_bytes / machine.pool.threads();
  return std::clamp(share / kTasksPerThread, std::clamp(share, kShortestTaskBytes, kShortTaskBytes), kLongTaskBytes);
}

// The wide tiles take a block's panels at once.
int panels_per_task(const Matrix& matrix, size_t task_bytes, int tokens) {
  const int panels = std::max<int>(1, task_bytes / matrix.panel_bytes);
  return tokens > kFewTokens ? round_up(panels, kBlockPanels) : panels;
}

// At most kTaskTokens tokens of one job.
struct Piece {
  const Mlp* mlp;
  std::span<const ProductRow> rows;
  int hidden_row;
  InputSquares* hidden_squares;
};

// One block of hidden columns: gate, up, activation and rounding, all while the values are in L1.
void compute_hidden_block(const Machine& machine, const Piece& piece, int block, Rows hidden) {
  const Kernels& kernels = machine.kernels;
  const int count = static_cast<int>(piece.rows.size());
  const int panels = std::min(kBlockPanels, piece.mlp->gate.panels - block * kBlockPanels);
  const int columns = std::min(kBlockColumns, piece.mlp->gate.rows - block * kBlockColumns);
  alignas(64) float gates[kTaskTokens][kBlockColumns];
  alignas(64) float ups[kTaskTokens][kBlockColumns];
  TaskRows rows{};
  const auto multiply = [&](const Matrix& matrix, auto& out) {
    for (int i = 0; i < count; ++i) rows[i] = {piece.rows[i].values, piece.rows[i].blocks, out[i]};
    kernels.multiply({matrix, block * kBlockPanels, panels, rows.data(), count, hidden.precision, Write::kSet,
                      machine.patterns.pattern()});
  };
  multiply(piece.mlp->gate, gates);
  multiply(piece.mlp->up, ups);
  const bool quantized = piece.mlp->down.format.bits != 0;
  for (int i = 0; i < count; ++i) {
    float* values =
        quantized && !piece.hidden_squares ? ups[i] : hidden.row(piece.hidden_row + i) + block * kBlockColumns;
    kernels.gate_silu(ups[i], gates[i], columns, values);
    if (quantized) kernels.quantize(values, columns, hidden.precision, blocks_of(hidden, piece.hidden_row + i) + block);
  }
}

void compute_output(const Machine& machine, const Piece& piece, int first_panel, int panels, Rows hidden, Write write) {
  const int count = static_cast<int>(piece.rows.size());
  TaskRows rows;
  for (int i = 0; i < count; ++i) {
    const int row = piece.hidden_row + i;
    rows[i] = {hidden.row(row), blocks_of(hidden, row), piece.rows[i].out + first_panel * kPanelRows};
  }
  machine.kernels.multiply({piece.mlp->down, first_panel, std::min(panels, piece.mlp->down.panels - first_panel),
                            rows.data(), count, hidden.precision, write, machine.patterns.pattern()});
}

// The pieces' MLPs all have one shape.
void run_wave(const Machine& machine, std::span<const Piece> pieces, Rows hidden, Write write) {
  const int count = static_cast<int>(pieces.size());
  const Mlp& shape = *pieces[0].mlp;
  const int blocks = divide_up(shape.gate.rows, kBlockColumns);
  machine.pool.run(count * blocks,
                   [&](int task) { compute_hidden_block(machine, pieces[task / blocks], task % blocks, hidden); });
  for (const Piece& piece : pieces) {
    for (int i = 0; piece.hidden_squares && i < std::ssize(piece.rows); ++i)
      piece.hidden_squares->add(hidden.row(piece.hidden_row + i));
  }
  const size_t down_bytes = count * shape.down.panels * shape.down.panel_bytes;
  int tokens = 0;
  for (const Piece& piece : pieces) tokens = std::max(tokens, static_cast<int>(piece.rows.size()));
  const int panels = panels_per_task(shape.down, task_bytes(machine, down_bytes, tokens), tokens);
  const int parts = divide_up(shape.down.panels, panels);
  machine.pool.run(count * parts, [&](int task) {
    compute_output(machine, pieces[task / parts], task % parts * panels, panels, hidden, write);
  });
}

}  // namespace

void project(const Machine& machine, const Projection& projection, Rows in, Rows out, Write write) {
  size_t bytes = 0;
  for (int i = 0; i < projection.count; ++i)
    bytes += projection.matrices[i].panels * projection.matrices[i].panel_bytes;
  const size_t each = task_bytes(machine, bytes, in.count);
  std::array<int, Projection::kMaxMatrices + 1> first_parts{};
  for (int i = 0; i < projection.count; ++i) {
    first_parts[i + 1] = first_parts[i] + divide_up(projection.matrices[i].panels,
                                                    panels_per_task(projection.matrices[i], each, in.count));
  }
  const int parts = first_parts[projection.count];
  const Stopwatch stopwatch;
  machine.pool.run(parts * divide_up(in.count, kTaskTokens), [&](int task) {
    const int part = task % parts;
    int index = 0;
    while (part >= first_parts[index + 1]) ++index;
    const Matrix& matrix = projection.matrices[index];
    const int panels = panels_per_task(matrix, each, in.count);
    const int first_panel = (part - first_parts[index]) * panels;
    const int first_row = task / parts * kTaskTokens;
    const int count = std::min(kTaskTokens, in.count - first_row);
    const int own_panels = std::min(panels, matrix.panels - first_panel);
    TaskRows rows;
    for (int i = 0; i < count; ++i) {
      const int row = first_row + i;
      rows[i] = {in.row(row), blocks_of(in, row), out.row(row) + projection.starts[index] + first_panel * kPanelRows};
    }
    machine.kernels.multiply(
        {matrix, first_panel, own_panels, rows.data(), count, in.precision, write, machine.patterns.pattern()});
  });
  if (in.count <= kFewTokens) machine.patterns.record(bytes, stopwatch.seconds());
}

Rows mlp_scratch(Arena& arena, int width, int tokens) {
  return arena.input_rows(std::min(tokens, kMaxWaveTokens), width, sizeof(ActivationBlock));
}

void run_mlps(const Machine& machine, std::span<const MlpJob> jobs, Rows hidden, Write write) {
  std::array<Piece, kMaxWaveTokens> pieces;
  size_t count = 0;
  int tokens = 0;
  const auto flush = [&] {
    if (count > 0) run_wave(machine, std::span(pieces).first(count), hidden, write);
    count = tokens = 0;
  };
  for (const MlpJob& job : jobs) {
    for (std::span<const ProductRow> left = job.rows; !left.empty();) {
      const int taken = std::min<int>(kTaskTokens, left.size());
      if (tokens + taken > hidden.count) flush();
      pieces[count++] = {&job.mlp, left.first(taken), tokens, job.hidden_squares};
      tokens += taken;
      left = left.subspan(taken);
    }
  }
  flush();
}

}  // namespace sluice::cpu
