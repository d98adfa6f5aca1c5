#pragma once

// The shapes of a layer's operations. The sizes of states and buffers follow from them.

#include <array>
#include <optional>

#include "base/sizes.h"
#include "formats/layout/matrix.h"

namespace sluice {

constexpr int kMaxHeadSize = 256;
constexpr int kMaxConvTaps = 8;

constexpr int kMaxStreams = 8;
constexpr int kMaxIndexHeads = 32;
constexpr int kMaxIndexBlock = 16;
constexpr int kMaxChosenBlocks = 2048;

// Chooses the blocks of positions that a row attends to. A block has one key, pooled from its positions' keys, and its
// score is the sum over the heads of relu(query . key). A row sees the best whole blocks and the unfinished one.
struct IndexShape {
  int heads = 0;  // 0 where attention sees everything.
  int head_size = 0;
  int block = 0;  // A power of two.
  int chosen_blocks = 0;

  bool operator==(const IndexShape&) const = default;
  constexpr int padded_size() const { return (head_size + kPanelRows - 1) / kPanelRows * kPanelRows; }
};

// Its input is one row of queries, keys and values, then the index's queries and key, each from the start of a panel.
struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  bool gated = false;  // Each head's query is followed by a gate for its output.
  bool qk_norm = false;
  bool causal = true;  // Else a row also sees the later rows of its pass.
  int window = 0;      // Keys this far back, and further, are hidden; 0 hides none.
  float scale = 0;     // Of the scores; 0 stands for 1 / sqrt(head_size).
  IndexShape index;

  bool operator==(const AttentionShape&) const = default;
  int out_width() const { return heads * head_size; }
  int query_width() const { return out_width() * (gated ? 2 : 1); }
  int key_width() const { return kv_heads * head_size; }
  int k_start() const { return round_up(query_width(), kPanelRows); }
  int v_start() const { return k_start() + round_up(key_width(), kPanelRows); }
  int index_q_start() const { return v_start() + round_up(key_width(), kPanelRows); }
  int index_k_start() const { return index_q_start() + round_up(index.heads * index.head_size, kPanelRows); }
  int in_width() const { return index_k_start() + index.padded_size(); }
};

// A gated delta net. Its input is one row of [q | k | v], z, b and a, each from the start of a panel.
struct DeltaNetShape {
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  int conv_taps = 0;
  int channels = 0;  // Of the convolution: q, k and v.
  // Value head j reads key head j % key_heads, as in GGUF, instead of j / (value_heads / key_heads).
  bool tiled_heads = false;
  bool sigmoid_gate = false;  // Of the output, in place of SiLU.

  bool operator==(const DeltaNetShape&) const = default;
  int out_width() const { return value_heads * value_size; }
  int z_start() const { return round_up(channels, kPanelRows); }
  int b_start() const { return z_start() + round_up(out_width(), kPanelRows); }
  int a_start() const { return b_start() + round_up(value_heads, kPanelRows); }
  int in_width() const { return a_start() + round_up(value_heads, kPanelRows); }
};

// A SwiGLU block.
struct MlpShape {
  int width = 0;

  bool operator==(const MlpShape&) const = default;
};

// Routed SwiGLU experts.
struct MoeShape {
  int experts = 0;
  int per_token = 0;
  int width = 0;
  int shared_width = 0;     // 0 without a shared expert.
  bool renormalize = true;  // The chosen experts' weights add up to 1.

  bool operator==(const MoeShape&) const = default;
};

// Several residual streams, side by side in one row. A block reads a gated mean of them, and adds to each with a
// weight of its own.
struct StreamsShape {
  int count = 1;
  int width = 0;  // Of one.
  int rank = 0;   // Of the gates.

  bool operator==(const StreamsShape&) const = default;
  constexpr int joined_width() const { return count * width; }
  // A read may use a row's first `rank` values for itself. From this column on it leaves the logits of the streams'
  // weights.
  constexpr int weights_start() const { return (rank + kPanelRows - 1) / kPanelRows * kPanelRows; }
  constexpr int gates_width() const { return weights_start() + kPanelRows; }
};

// Adds what a table holds for a row's last tokens to the streams. Its input is one row of a key for each stream and
// then, from the start of a panel, one value.
struct NgramShape {
  static constexpr float kLeastAgreement = 1e-6F;  // Between a key and a stream, before its root is taken.

  StreamsShape streams;
  int conv_taps = 0;
  int dilation = 0;

  bool operator==(const NgramShape&) const = default;
  constexpr int history_rows() const { return (conv_taps - 1) * dilation; }
  constexpr int value_start() const { return (streams.joined_width() + kPanelRows - 1) / kPanelRows * kPanelRows; }
  int in_width() const { return value_start() + round_up(streams.width, kPanelRows); }
};

// Which operations a layer has.
struct LayerSpec {
  std::optional<AttentionShape> attention;
  std::optional<DeltaNetShape> delta_net;
  std::optional<MlpShape> mlp;
  std::optional<NgramShape> ngrams;  // At most one layer has this.
  bool routed = false;               // Its experts have the model's MoeShape, since all layers share one cache.
};

// Stretches the slow rotary pairs over a longer context than the model was trained on.
struct Yarn {
  float factor = 1;
  int trained_positions = 0;
  float fast_turns = 32;
  float slow_turns = 1;
  bool truncate = true;
  std::optional<float> attention_factor;
};

struct RopeSpec {
  int size = 0;  // The columns of a head that are rotated.
  float theta = 0;
  std::array<int, 3> sections{};  // Rotary pairs that follow a picture's time, rows and columns.
  std::optional<Yarn> yarn;

  // Of a position's cosines and sines.
  int width() const { return round_up(size, 2); }
};

}  // namespace sluice
