#version 460
// Writes a prompt's steps. The grid is the heads of queries, keys and values by a segment's rows.

#include "common.glsl"

layout(local_size_x = kHeadThreads) in;

#include "delta_steps.glsl"

void write_keys(int row, int head) {
  const int kOwn = (kPaddedKeySize + kThreads - 1) / kThreads;
  float keys[kOwn], squares = 0;
  [[unroll]] for (int i = 0; i < kOwn; ++i) {
    keys[i] = convolve_key(row, head, i * kThreads + THREAD);
    squares += keys[i] * keys[i];
  }
  const float factor = key_factor(head, squares);
  [[unroll]] for (int i = 0; i < kOwn; ++i) {
    const int column = i * kThreads + THREAD;
    if (column < kPaddedKeySize) row_of(args.steps, row).at[key_column(head) + column] = keys[i] * factor;
  }
}

void write_values(int row, int head) {
  Floats steps = row_of(args.steps, row);
  for (int i = THREAD; i < kPaddedValueSize; i += kThreads)
    steps.at[value_column(head) + i] = convolve_value(row, head, i);
  if (THREAD < 2) steps.at[decay_column(head) + THREAD] = decay_and_beta(row, head)[THREAD];
}

void main() {
  const int value_head = GROUP.x - 2 * args.key_heads;
  value_head < 0 ? write_keys(GROUP.y, GROUP.x) : write_values(GROUP.y, value_head);
}
