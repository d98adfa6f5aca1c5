// A decode step's product, which reads each weight once for up to four tokens. A workgroup takes one panel, whose units
// are dealt out to runs of 16 threads. The grid is panels by fours of tokens, or for experts by choices.
//
// While a round's weights are on their way, the workgroup stages the inputs that they meet in shared memory.

layout(local_size_x_id = 7) in;
layout(push_constant) uniform Push { ProductArguments args; };

#include "product.glsl"

layout(constant_id = 8) const int kTokens = 1;         // 1 or kPanelTokens, with the same bits.
layout(constant_id = 9) const int kMatrices = 1;       // 2 for a gate and its up matrix.
layout(constant_id = 10) const int kFetchedUnits = 1;  // That a thread has on their way at once. They divide its share.
layout(constant_id = 11) const int kChoicesPerInput = 1;

const int kThreads = int(gl_WorkGroupSize.x), kSplits = kThreads / kPanelRows;
const int kSums = kMatrices * kTokens, kFetches = kMatrices * kFetchedUnits;
const int kStagedUnits = kFetchedUnits * kSplits;
#define LANE (THREAD % kPanelRows)
#define SPLIT (THREAD / kPanelRows)
#define FIRST_TOKEN (GROUP.y * kTokens)

shared float parts[kSums * kThreads];  // By matrix, token and thread.
Address panels[kMatrices];
int tokens;
float earlier_output;  // Loaded at the start, so that the end does not wait for it.
StoredUnit fetched[kFetches];  // By unit and matrix.
float sums[kSums];

// The first runs of threads each write a token's outputs.
bool writes() { return SPLIT < tokens && GROUP.x * kPanelRows + LANE < args.outputs.width; }
Floats own_output() { return row_from(args.outputs, FIRST_TOKEN + SPLIT, GROUP.x * kPanelRows + LANE); }

// False if the workgroup has nothing to do.
bool open_panel() {
  const bool is_dense = is_null(args.blobs);
  const Address weights = is_dense ? args.weights : weights_of_expert(Ints(args.choices).at[GROUP.y]);
  tokens = is_dense ? min(kTokens, args.tokens - FIRST_TOKEN) : 1;
  [[unroll]] for (int i = 0; i < kMatrices; ++i) panels[i] = panel_of(plus(weights, i * args.second_matrix), GROUP.x);
  earlier_output = reads_outputs() && writes() ? own_output().at[0] : 0;
  return !is_null(weights);
}

bool has_token(int token) { return token == 0 || token < tokens; }
FloatQuads inputs_of(int token) { return FloatQuads(row_address(args.inputs, FIRST_TOKEN / kChoicesPerInput + token)); }

void fetch_quantised(int first_unit) {
  [[unroll]] for (int i = 0; i < kFetches; ++i)
    fetched[i] = fetch_unit(panels[i % kMatrices], LANE, first_unit, i / kMatrices * kSplits);
}

void add_to_sum(int matrix, int token, float term) {
  precise float sum = sums[matrix * kTokens + token] + term;
  sums[matrix * kTokens + token] = sum;
}

float total(int matrix, int token) {
  precise float sum = 0;
  [[unroll]] for (int split = 0; split < kSplits; ++split)
    sum += parts[(matrix * kTokens + token) * kThreads + split * kPanelRows + LANE];
  return sum;
}

void write_totals() {
  [[unroll]] for (int i = 0; i < kSums; ++i) parts[i * kThreads + THREAD] = sums[i];
  barrier();
  if (!writes()) return;
  precise float result = finished(vec4(total(0, SPLIT)), vec4(earlier_output)).x;
  if (kMatrices == 2) result *= total(kMatrices - 1, SPLIT);
  own_output().at[0] = result;
}

// The includer defines these. `index` is into `fetched`, and `staged` counts units from the first of the round.
void fetch(int first_unit);
void stage_inputs(int first_unit);
void add_unit(int index, int unit, int staged);

void main() {
  if (!open_panel()) return;
  [[unroll]] for (int i = 0; i < kSums; ++i) sums[i] = 0;
  [[dont_unroll]] for (int first = 0; first < count_units(); first += kStagedUnits) {
    const int own_first = min(first + SPLIT, count_units() - 1);
    fetch(own_first);
    if (first > 0) barrier();
    stage_inputs(first);
    barrier();
    if (kFetchedUnits > 1 || first + SPLIT < count_units()) {
      [[unroll]] for (int i = 0; i < kFetches; ++i) {
        const int staged = i / kMatrices * kSplits + SPLIT;
        add_unit(i, first + staged, staged);
      }
    }
  }
  write_totals();
}
