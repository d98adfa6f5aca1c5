#pragma once

// The operations of the CUDA back end. Each queues kernels and returns.

#include "backend/addresses.h"
#include "backend/cuda/queue.h"
#include "backend/encoder_ops.h"

namespace sluice::cuda {

// Below the interface, operands are named by address.
using raw::Arena, raw::Attention, raw::DeltaNet, raw::LayerNorm, raw::NgramMixer, raw::Norm, raw::Projection,
    raw::resolve, raw::Routing, raw::RowConvolution, raw::Rows, raw::Segment, raw::StreamGate;

// 64 activations rounded to 16 bits, which the 8-bit tensor cores take as two bytes. The second product is
// nearly free, as the kernels are bound by memory or by scaling.
struct alignas(16) WideBlock {
  uint32_t octets[8][4];  // Of each 8 columns: 8 high bytes, then 8 low ones.
  float scale;
  float sum;
  float half_sums[2];
};

// The compute capability that the kernels in use were written for, as in 90. Fails if none suit the GPU.
int compiled_capability();

// Rows, or silu(gate) * up of rows that hold both. A decode step's product rounds the second kind by itself.
struct Input {
  static constexpr int kNoUp = -1;  // For silu() of the rows alone.

  Rows rows;
  int up_start = 0;  // Not 0 for the second kind; then rows.width is that of one half.
};

void round_rows(const Queue& queue, const Input& input);
// The norms, the delta net and a decode step's attention round their output, if it has room for that.
void rms_norm(const Queue& queue, const Norm& norm, Rows in, Rows out);
void layer_norm(const Queue& queue, const LayerNorm& norm, Rows in, Rows out);
void add_bias(const Queue& queue, const float* bias, Activation activation, Rows rows);
void scale(const Queue& queue, Rows in, float factor, Rows out, Write write);
void convolve(const Queue& queue, const RowConvolution& convolution, Rows in, Rows out, Write write);
void combine(const Queue& queue, const Routing& routing, Rows outputs, Rows sum, Write write);
void combine_and_norm(const Queue& queue, const Routing& routing, Rows outputs, Rows sum, const Norm& norm,
                      Rows normed);

// A block's output on its way into the streams: rows, or the experts' outputs that have yet to be combined.
struct StreamWrite {
  StreamsShape shape;
  Rows branch;
  Rows gates;
  Rows streams;
  Routing routing;  // Without experts, `branch` is complete.
  Rows expert_outputs;
};

struct StreamScratch {
  Rows normed;
  Rows logits;
  Input hidden;
  Rows partial_gates;  // What each stream adds to a row of gates.

  static StreamScratch take(Arena& arena, const StreamsShape& shape, int rows);
};

void write_streams(const Queue& queue, const StreamWrite& write);
// `pending` is a write to the same streams that must come first, or null. One kernel does it and the norm, so all rows
// must then fit the scratch.
void read_streams(const Queue& queue, Path path, const StreamGate& gate, Rows streams, Rows gates,
                  StreamScratch scratch, const StreamWrite* pending, Rows out);

constexpr int kPromptTileRows = 64;

// A prompt's choices sorted by expert, and cut into tiles of one expert each.
struct Grouping {
  struct Tile {
    int expert;
    int first;
    int rows;  // 0 in the spare tiles at the end.
  };

  int* choices = nullptr;
  Tile* tiles = nullptr;
  int max_tiles = 0;

  static Grouping take(Arena& arena, const MoeShape& shape, int rows);
};

void route(const Queue& queue, const Routing& routing);
void group_choices(const Queue& queue, const Routing& routing, const Grouping& grouping);

void fetch_experts(const Queue& queue, const ExpertFetch& fetch, const Routing& routing);

// Small enough to travel as a kernel's argument.
struct ExpertTable {
  static constexpr int kMaxListed = 128;

  const std::byte* base = nullptr;
  size_t stride = 0;
  int listed = 0;                    // With none, all experts lie at `stride` from each other.
  uint16_t ids[kMaxListed] = {};     // Ascending.
  uint32_t places[kMaxListed] = {};  // In strides from the base.
};

// Makes a product run for each choice of an expert in the table, with that expert's weights.
struct ExpertSelection {
  const int32_t* experts = nullptr;  // By choice. Null for a product with dense weights.
  int tokens = 0;
  int ranks = 0;
  // In a decode step, the output may go on with a row for each token, which gets the projection's own weights.
  bool has_shared = false;
  size_t offsets[Projection::kMaxMatrices] = {};  // Of the matrices within a blob.
  Grouping grouping;
  ExpertTable table;
};

void multiply(const Queue& queue, Path path, const Projection& projection, const ExpertSelection& selection,
              const Input& input, Rows out, Write write);
// A prompt's product of quantised matrices that have too few rows to fill a card. Their columns are cut into equal
// strips of whole blocks, and `out` gets each strip's sums, side by side.
void multiply_in_strips(const Queue& queue, const Projection& projection, int strips, Rows in, Rows out);
// round_rows() for just the choices that `selection` covers.
void round_chosen_rows(const Queue& queue, const ExpertSelection& selection, const Input& input);

// A slice's segments, in GPU memory.
struct Segments {
  const Segment* items;
  int count;
};

void add_ngrams(const Queue& queue, const NgramMixer& mixer, Segments segments, Rows projected, Rows streams);
void advance_ngrams(const Queue& queue, const NgramMixer& mixer, Segments segments, Rows projected);

Rows take_delta_net_scratch(Arena& arena, const DeltaNetShape& shape, int rows);
void delta_net(const Queue& queue, Path path, const DeltaNet& net, Segments segments, Rows projected, Rows scratch,
               Rows out);
void advance_delta_nets(const Queue& queue, std::span<const DeltaNet> all, Segments segments, Rows projected,
                        int rows_apart);

// A score is never negative, so its bits rank as it does.
struct alignas(8) ScoredBlock {
  uint32_t score;
  int block;
};

struct AttentionScratch {
  float* partials;
  // With an index: each row's blocks in order, and a decode step's candidates for them.
  int* chosen;
  ScoredBlock* candidates;

  static AttentionScratch take(Arena& arena, const AttentionShape& shape, int rows);
};

void attention(const Queue& queue, Path path, const Attention& attention, Segments segments, Rows projected,
               Rows rotation, AttentionScratch scratch, Rows out);
void store_keys(const Queue& queue, Attention attention, Segments segments, Rows projected, Rows rotation);
// attention() in two steps, for rows that see one another: all must be stored before any attends. The first leaves the
// queries in `projected`, ready for the second.
void store_rows(const Queue& queue, const Attention& attention, Segments segments, Rows projected, Rows rotation);
void attend_to_stored(const Queue& queue, const Attention& attention, Segments segments, int positions, Rows queries,
                      Rows out);

}  // namespace sluice::cuda
