#pragma once

// The inner loops, compiled once for each instruction set. They neither allocate nor start threads.

#include <string_view>
#include <type_traits>
#include <vector>

#include "backend/data_layout.h"
#include "formats/layout/specs.h"

namespace sluice::cpu {

// One digit of 64 activations.
struct alignas(32) Digits {
  int8_t codes[kBlockColumns];
  // The rest describes the activations as rounded to this digit.
  float scale;
  float sum;              // A weight's bias multiplies it.
  float half_sums[2];     // For groups of 32.
  float quarter_sums[4];  // For groups of 16.
};

constexpr int kLowDigitSteps = 128;

// Activations for integer dot products with quantised weights. They are high * high.scale, or more exactly
// (high * kLowDigitSteps + low) * low.scale.
struct ActivationBlock {
  Digits high;
  Digits low;
};

// One token of a matrix product. Float weights read `values`, quantised ones `blocks`.
struct ProductRow {
  const float* values;
  const ActivationBlock* blocks;
  float* out;  // For the first of the panels.
};

// This many tokens' activations stay in L2 while the panels pass over them.
constexpr int kMostProductRows = 64;

// How a product of few tokens walks through its weights. It changes the speed, and never the result.
struct ReadPattern {
  int streams;
  int prefetch_bytes;
};

constexpr int kMostStreams = 8;
// Intel's cores keep more reads in flight for many streams, each prefetched by hand. That hinders AMD's own
// prefetcher, which does best with a few long ones.
constexpr ReadPattern kReadPatterns[] = {{kMostStreams, 768}, {2, 0}};

struct Product {
  const Matrix& matrix;
  int first_panel;
  int panels;
  const ProductRow* rows;
  int count;
  Precision precision;
  Write write;
  ReadPattern pattern = kReadPatterns[0];
};

// One token of the delta rule for one head.
struct DeltaStep {
  const float* query;
  const float* key;
  const float* value;  // Readable up to a multiple of kStateColumns.
  float* out;          // Likewise writable.
  float decay;
  float beta;
};

// Softmax attention of some queries over a run of pages, not yet divided by the sum of the weights.
struct AttentionSpan {
  const float* queries;  // [count][padded_size], already scaled.
  int count;
  int padded_size;
  const std::byte* pages;  // The KV head's place in the first page.
  size_t page_bytes;
  KvType type;
  int hidden;              // Places at the start of the first page that are not attended to.
  int positions;           // With those.
  float* partials;         // [count][padded_size + kPartialExtra]: weighted values, the largest score, the sum.
  bool continues = false;  // From what the partials hold.
};

// An index's scores of one page's blocks for one row.
struct BlockScores {
  const float* queries;  // [heads][padded_size]
  int heads;
  int padded_size;
  const std::byte* keys;  // [blocks][padded_size] halves
  int blocks;
  float* scores;
};

constexpr int kPartialExtra = 16;

struct Tally {
  float sum;
  int count;
};

struct Kernels {
  const char* name;
  void (*multiply)(const Product& product);
  void (*quantize)(const float* values, int count, Precision precision, ActivationBlock* blocks);
  float (*sum_of_squares)(const float* values, int count);
  float (*dot)(const float* first, const float* second, int count);
  // out = values * factor * gains
  void (*scale)(const float* values, float factor, const float* gains, int count, float* out);
  // sum += values * factor
  void (*add_scaled)(const float* values, float factor, int count, float* sum);
  // out = values * silu(gates), or values * sigmoid(gates)
  void (*gate_silu)(const float* values, const float* gates, int count, float* out);
  void (*gate_sigmoid)(const float* values, const float* gates, int count, float* out);
  // sum += values * sigmoid(gates)
  void (*add_gated)(const float* values, const float* gates, int count, float* sum);
  // out = silu(values)
  void (*silu)(const float* values, int count, float* out);
  // out = silu(sum over taps of inputs[tap] * weights[tap * weight_stride])
  void (*convolve)(const float* const* inputs, const float* weights, int weight_stride, int taps, int count,
                   float* out);
  // weights = exp((logits - peak) * factor)
  void (*weigh_logits)(const float* logits, int count, float peak, float factor, float* weights);
  // Of the values that reach `least`, which is positive.
  Tally (*tally_from)(const float* values, int count, float least);
  void (*delta_rule)(float* state, int key_size, int tiles, const DeltaStep* steps, int count);
  void (*attend)(const AttentionSpan& span);
  void (*score_blocks)(const BlockScores& job);
  // Reads whole lines as fast as memory delivers them, which shows the machine's limit.
  float (*read_through)(const std::byte* lines, size_t bytes, ReadPattern pattern);
};

extern const Kernels kScalarKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvxVnniKernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAmxKernels;
extern const Kernels kNeonKernels;

// The tables that this CPU can run, best first, none above `highest` (a value of SLUICE_ISA, or empty).
std::vector<const Kernels*> supported_kernels(std::string_view highest = "");

}  // namespace sluice::cpu
