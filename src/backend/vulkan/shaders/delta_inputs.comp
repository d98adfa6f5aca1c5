#version 460
// All of a delta net that does not wait for the token before: the convolution, the norms of queries and keys, and the
// gates. The grid is the heads of queries, keys and values by a segment's rows.

#include "common.glsl"

layout(local_size_x = 64) in;
layout(push_constant) uniform Push { DeltaInputsArguments args; };

#include "delta_steps.glsl"
#include "history.glsl"
#include "workgroup_sum.glsl"

const int kThreads = int(gl_WorkGroupSize.x);
const float kL2Epsilon = 1e-6;
shared float convolved[kMaxHeadSize];

// Below the limit, 1 + exp(x) would lose most of its second term.
float softplus(float x) {
  const float power = exp(min(x, 20));
  return x > 20 ? x : power < 0.03 ? power * (1 - power * (0.5 - power * (1.0 / 3 - power / 4))) : log(1 + power);
}

float convolve(int channel) {
  float sum = 0;
  for (int tap = 0; tap <= args.history.rows; ++tap) {
    Floats inputs = input_row(args.inputs, args.history, GROUP.y - args.history.rows + tap);
    sum += inputs.at[channel] * Floats(args.conv).at[tap * args.inputs.width + channel];
  }
  return silu(sum);
}

void main() {
  const DeltaHeads heads = args.heads;
  const int value_head = GROUP.x - 2 * heads.key_heads;
  const bool is_value = value_head >= 0;
  const int size = is_value ? heads.value_size : heads.key_size;
  const int first = is_value ? 2 * heads.key_heads * heads.key_size + value_head * size : GROUP.x * size;
  float squares = 0;
  for (int i = THREAD; i < size; i += kThreads) {
    convolved[i] = convolve(first + i);
    squares += convolved[i] * convolved[i];
  }
  float factor = is_value ? 1 : inversesqrt(workgroup_sum(squares) + kL2Epsilon);
  if (GROUP.x < heads.key_heads) factor *= inversesqrt(float(size));

  Floats steps = row_of(args.steps, GROUP.y);
  const int column = is_value ? value_column(value_head) : key_column(GROUP.x);
  for (int i = THREAD; i < (is_value ? heads.padded_value_size : heads.padded_key_size); i += kThreads)
    steps.at[column + i] = i < size ? convolved[i] * factor : 0;
  if (!is_value || THREAD != 0) return;
  Floats inputs = row_of(args.inputs, GROUP.y);
  const float time_step = softplus(inputs.at[args.a_start + value_head] + Floats(args.dt_bias).at[value_head]);
  steps.at[decay_column(value_head)] = exp(Floats(args.decay_rate).at[value_head] * time_step);
  steps.at[decay_column(value_head) + 1] = sigmoid(inputs.at[args.b_start + value_head]);
}
