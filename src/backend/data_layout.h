#pragma once

// How activations and a sequence's state lie in memory, on every back end.

#include <cstddef>
#include <cstdint>

namespace sluice {

// A back end may pick other kernels for each path. On one path, a row's result never depends on the other rows.
enum class Path : uint8_t { kPrompt, kDecode };

enum class Write : uint8_t { kSet, kAdd };

// Activations are rounded to integers in blocks of this many, for integer dot products with quantised weights.
constexpr int kBlockColumns = 64;

// How many bits of a quantised matrix's input count, at the least: 8, or about 15 for twice the arithmetic.
enum class Precision : uint8_t { kCoarse, kFine };

constexpr int kMaxDraftTokens = 15;

// A delta-net head's state is [value_size / 16][key_size][16] floats, so that a run of columns is contiguous.
// The history holds the convolution's last inputs, oldest first, as [taps - 1][channels].
constexpr int kStateColumns = 16;

// A page of the KV cache holds 64 positions of all layers. In it, each KV head of a layer has its keys as
// [padded_size][64] and then its values as [64][padded_size]. Unused places hold finite numbers.
// Vulkan orders the keys otherwise, in the same room.
constexpr int kPagePositions = 64;

// After the bytes of kInt8 come their F32 scales: [64] for the values, then [64] for each group of the keys' columns.
enum class KvType : uint8_t { kF16, kInt8 };

// A few columns of the keys are far larger than the rest, and under one scale would cost all others their precision.
constexpr int kKeyGroupColumns = 32;

// Attention with an index has more in a page, after its KV heads: the pooled key of each whole block, as
// [64 / block][padded_size] halves. A block is pooled when its last position comes. Until then the others' keys, each
// followed by its cosines and sines, wait in a ring in the recurrent state, at position % kIndexRingRows. The ring is
// long enough for rejected draft tokens to overwrite nothing that is still needed.
constexpr int kIndexRingRows = 32;

// The angles are never more than the key.
constexpr int index_ring_width(int head_size) { return 2 * head_size; }

// The n-gram convolution's history is its last inputs, oldest first, as [history_rows][joined_width].

constexpr size_t kv_head_bytes(KvType type, int padded_size) {
  const size_t elements = 2 * kPagePositions * padded_size;
  const size_t scales = kPagePositions * (1 + (padded_size + kKeyGroupColumns - 1) / kKeyGroupColumns);
  return type == KvType::kF16 ? sizeof(uint16_t) * elements : elements + sizeof(float) * scales;
}

}  // namespace sluice
