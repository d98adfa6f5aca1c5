#version 460
// Chooses a row's experts and weighs them, with a workgroup for each row.

#include "common.glsl"

layout(local_size_x = kMostRanks) in;
layout(push_constant) uniform Push { RouteArguments args; };

#include "workgroup_sum.glsl"

shared int keys[kMostExperts];
shared int chosen[kMostRanks];

// An integer that orders as the logit does. A NaN comes last, so even those give distinct, valid ids.
int key_of(float logit) {
  const int bits = floatBitsToInt(logit), size = bits & 0x7FFFFFFF;
  return size > 0x7F800000 ? -0x7FFFFFFF : bits < 0 ? -size : size;
}

void main() {
  const int experts = args.logits.width;
  Floats logits = row_of(args.logits, GROUP.y);
  for (int expert = THREAD; expert < experts; expert += kMostRanks) keys[expert] = key_of(logits.at[expert]);
  barrier();
  // An expert's rank is the number that beat it, which needs no round of the workgroup for each rank.
  for (int expert = THREAD; expert < experts; expert += kMostRanks) {
    const int key = keys[expert];
    int rank = 0;
    for (int other = 0; other < experts; ++other) rank += int(keys[other] + int(other < expert) > key);
    if (rank < args.ranks) chosen[rank] = expert;
  }
  barrier();
  const float peak = logits.at[chosen[0]];
  const float own = THREAD < args.ranks ? exp(logits.at[chosen[THREAD]] - peak) : 0;
  float share = own;
  if (args.renormalizes == 0) {
    share = 0;
    for (int expert = THREAD; expert < experts; expert += kMostRanks) share += exp(logits.at[expert] - peak);
  }
  const float total = workgroup_sum(share);
  if (THREAD >= args.ranks) return;
  Ints(args.experts).at[GROUP.y * args.ranks + THREAD] = chosen[THREAD];
  Floats(args.weights).at[GROUP.y * args.ranks + THREAD] = own / total * args.scale;
}
