// All of a delta net that does not wait for the token before: the convolution, the norms of queries and keys, and the
// gates.

layout(push_constant) uniform Push { DeltaArguments args; };
layout(constant_id = 0) const int kKeySize = 128;
layout(constant_id = 1) const int kValueSize = 128;
layout(constant_id = 2) const int kTaps = 4;

#include "history.glsl"
#include "workgroup_sum.glsl"

const int kThreads = int(gl_WorkGroupSize.x);
const int kStateColumns = kPanelRows;
const int kPaddedKeySize = (kKeySize + 4 * kStateLanes - 1) / (4 * kStateLanes) * (4 * kStateLanes);
const int kPaddedValueSize = (kValueSize + kStateColumns - 1) / kStateColumns * kStateColumns;
const float kL2Epsilon = 1e-6;

// The columns of a row of steps. The keys' heads are numbered after the queries'.
int key_column(int head) { return head * kPaddedKeySize; }
int value_column(int head) { return key_column(2 * args.key_heads) + head * kPaddedValueSize; }
int decay_column(int head) { return value_column(args.value_heads) + 2 * head; }

// A column of a head that starts at channel `first`, or 0 past its size.
float convolve(int row, int first, int column, int size) {
  const int channel = first + min(column, size - 1);
  precise float sum = 0;
  [[unroll]] for (int tap = 0; tap < kTaps; ++tap) {
    Floats inputs = input_row(args.inputs, args.history, row - (kTaps - 1) + tap);
    sum = fma(inputs.at[channel], Floats(args.conv).at[tap * args.inputs.width + channel], sum);
  }
  return column < size ? silu(sum) : 0;
}

float convolve_key(int row, int head, int column) { return convolve(row, head * kKeySize, column, kKeySize); }

float convolve_value(int row, int head, int column) {
  return convolve(row, 2 * args.key_heads * kKeySize + head * kValueSize, column, kValueSize);
}

// All threads call it, each with its share of the head's squares.
float key_factor(int head, float squares) {
  return inversesqrt(workgroup_sum(squares) + kL2Epsilon) * (head < args.key_heads ? inversesqrt(float(kKeySize)) : 1);
}

// Below the limit, 1 + exp(x) would lose most of its second term.
float softplus(float x) {
  const float power = exp(min(x, 20));
  return x > 20 ? x : power < 0.03 ? power * (1 - power * (0.5 - power * (1.0 / 3 - power / 4))) : log(1 + power);
}

vec2 decay_and_beta(int row, int head) {
  Floats inputs = row_of(args.inputs, row);
  const float time_step = softplus(inputs.at[args.a_start + head] + Floats(args.dt_bias).at[head]);
  return vec2(exp(Floats(args.decay_rate).at[head] * time_step), sigmoid(inputs.at[args.b_start + head]));
}
