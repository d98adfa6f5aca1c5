#version 460
// Joins the spans of a decode step's attention. The grid is heads by rows.

#include "common.glsl"

const int kQuadThreads = kMaxHeadSize / 4, kParts = 4;

layout(local_size_x = kQuadThreads * kParts) in;
layout(push_constant) uniform Push { MergeSpansArguments args; };
layout(constant_id = 0) const int kSpans = 32;

#include "attention_output.glsl"

shared vec2 tails[kSpans];  // Each span's highest score, and the sum of its weights.
shared vec4 sums[kParts][kQuadThreads];
shared float totals[kParts];

void main() {
  const int quads = padded(args.queries.width) / 4, head = GROUP.x, row = GROUP.y;
  const int quad = THREAD % kQuadThreads, part = THREAD / kQuadThreads;
  vec4 values[kSpans / kParts];
  [[unroll]] for (int i = 0; i < kSpans / kParts; ++i)
    values[i] = partial_of(row, head, i * kParts + part, kSpans).at[min(quad, quads - 1)];
  if (THREAD < kSpans) tails[THREAD] = partial_of(row, head, THREAD, kSpans).at[quads].xy;
  barrier();
  float peak = tails[0].x;
  [[unroll]] for (int span = 1; span < kSpans; ++span) peak = max(peak, tails[span].x);
  vec4 sum = vec4(0);
  float total = 0;
  [[unroll]] for (int i = 0; i < kSpans / kParts; ++i) {
    const vec2 tail = tails[i * kParts + part];
    if (tail.y == 0) continue;  // It saw nothing, and wrote no values.
    const float weight = exp(tail.x - peak);
    sum += weight * values[i];
    total += weight * tail.y;
  }
  sums[part][quad] = sum;
  if (quad == 0) totals[part] = total;
  barrier();
  if (THREAD >= quads) return;
  [[unroll]] for (int other = 1; other < kParts; ++other) sum += sums[other][quad], total += totals[other];
  write_output(row, head, 4 * quad, sum / total);
}
