#pragma once

// An encoder's inner loops, compiled once for each instruction set. They neither allocate nor start threads.
//
// Both sides of every product are rounded to 16-bit integers, which x86 multiplies twice as fast as floats. A row is
// scaled so that its Euclidean length is just under 2^15.5, so no dot product of two rows can overflow 32 bits, and
// a row needs only one scale. The error is a few ten-thousandths of the row's rms, less than BF16's.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "formats/layout/specs.h"

namespace sluice::encoder {

// Tiles of rows divide this, and may read up to a multiple of it.
constexpr int kRowMultiple = 12;
// Attention takes keys in blocks of this many. A multiple of kRowMultiple and of kPanelRows.
constexpr int kKeyBlock = 192;
constexpr int kMostQueryPanels = 6;

// Row r is `pairs` pairs of codes, times scales[r].
struct RoundedRows {
  int16_t* codes;
  float* scales;
  int pairs;
};

// The same, with each pair of 16 rows side by side: [panel][pair][row][2].
struct RoundedPanels {
  int16_t* codes;
  float* scales;
  int pairs;
};

enum class Finish : uint8_t { kSet, kAdd, kGelu, kExactGelu };

// out[row][16 * panel + lane] from the dot product of the two rows, plus the bias.
struct Product {
  RoundedRows rows;
  int count;
  RoundedPanels weights;
  int panels;
  const float* bias;
  Finish finish;
  float* out;
  size_t out_stride;
};

// Unmasked attention of a few panels of queries, for one head.
struct HeadAttention {
  RoundedPanels queries;  // Already scaled.
  int query_count;
  RoundedRows keys;
  int key_count;
  // For each block of keys, `value_rows` rows: one for each of the head's columns, and along the keys.
  RoundedRows values;
  int value_rows;
  float* out;  // [query][2 * queries.pairs]
  size_t out_stride;
};

struct Kernels {
  const char* name;
  // Returns the scale. An odd count is padded with a zero.
  float (*round_row)(const float* values, int count, int16_t* codes);
  void (*layer_norm)(const float* values, int count, const float* gains, const float* biases, float epsilon,
                     float* out);
  void (*multiply)(const Product& product);
  void (*attend)(const HeadAttention& attention);
};

extern const Kernels kScalarKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvxVnniKernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kNeonKernels;

// For the instruction set that the CPU back end would use. `highest` is a value of SLUICE_ISA, or empty.
const Kernels& choose_kernels(std::string_view highest);

}  // namespace sluice::encoder
