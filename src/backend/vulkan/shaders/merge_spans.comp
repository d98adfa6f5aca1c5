#version 460
// Joins the spans of a decode step's attention. The grid is heads by rows.

#include "common.glsl"

layout(local_size_x = kMaxHeadSize / 4) in;
layout(push_constant) uniform Push { MergeSpansArguments args; };

#include "attention_output.glsl"

void main() {
  const int quads = padded(args.queries.width) / 4, head = GROUP.x, row = GROUP.y;
  if (THREAD >= quads) return;
  float peak = partial_of(row, head, 0, args.spans).at[quads].x;
  for (int span = 1; span < args.spans; ++span) peak = max(peak, partial_of(row, head, span, args.spans).at[quads].x);
  vec4 sum = vec4(0);
  float total = 0;
  for (int span = 0; span < args.spans; ++span) {
    FloatQuads partial = partial_of(row, head, span, args.spans);
    const vec4 tail = partial.at[quads];
    if (tail.y == 0) continue;  // It saw nothing, and wrote no values.
    const float weight = exp(tail.x - peak);
    sum += weight * partial.at[THREAD];
    total += weight * tail.y;
  }
  write_output(row, head, 4 * THREAD, sum / total);
}
