#version 460
// The delta rule for a few tokens. Each workgroup works out its own steps, which costs less than waiting for a kernel
// that does so for all.

#include "common.glsl"

const int kStagedRows = 1;

#include "delta_rule.glsl"

shared float convolved[2 * kPaddedKeySize];

void stage(int row, int key_head) {
  const float value = convolve_value(row, HEAD, GROUP.x * kStateColumns + COLUMN);
  const vec2 gates = decay_and_beta(row, HEAD);
  vec2 squares = vec2(0);
  [[unroll]] for (int first = 0; first < kPaddedKeySize; first += kThreads) {
    const int column = first + THREAD;
    const vec2 own = vec2(convolve_key(row, key_head, column), convolve_key(row, args.key_heads + key_head, column));
    squares += own * own;
    if (column < kPaddedKeySize) convolved[column] = own.x, convolved[kPaddedKeySize + column] = own.y;
  }
  const vec2 factors = vec2(key_factor(key_head, squares.x), key_factor(args.key_heads + key_head, squares.y));
  for (int at = THREAD; at < 2 * kKeyQuads; at += kThreads) {
    staged_keys[at] = vec4(convolved[4 * at], convolved[4 * at + 1], convolved[4 * at + 2], convolved[4 * at + 3]) *
                      (at < kKeyQuads ? factors.x : factors.y);
  }
  if (LANE == 0) staged_values[0][COLUMN] = value;
  if (THREAD == 0) staged_gates[0] = gates;
}
