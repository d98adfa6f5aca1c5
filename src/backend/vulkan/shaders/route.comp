#version 460
// Chooses a row's experts and weighs them, with a workgroup for each row.
//
// An expert's rank is the number that beat it, which needs no round of the workgroup for each rank. Experts are ranked
// within groups of 32 first, and then only each group's best against each other.

#include "common.glsl"

layout(local_size_x = kMostRanks) in;
layout(push_constant) uniform Push { RouteArguments args; };
layout(constant_id = 0) const int kExperts = 256;
layout(constant_id = 1) const int kRanks = 8;
layout(constant_id = 2) const bool kRenormalizes = true;

#include "workgroup_sum.glsl"

const int kThreads = int(gl_WorkGroupSize.x), kGroupSize = 32;
const int kPaddedExperts = (kExperts + kGroupSize - 1) / kGroupSize * kGroupSize;
const int kKept = kRanks < kGroupSize ? (kRanks + 7) / 8 * 8 : kGroupSize;
const int kFinalists = kPaddedExperts / kGroupSize * kKept;

shared int keys[kPaddedExperts + kFinalists];  // The finalists' follow the experts'.
shared int finalists[kFinalists];
shared int chosen[kRanks];
shared float chosen_logits[kRanks];

// An integer that orders as the logit does. A NaN comes last, so even those give distinct, valid ids.
int key_of(float logit) {
  const int bits = floatBitsToInt(logit), size = bits & 0x7FFFFFFF;
  return size > 0x7F800000 ? -0x7FFFFFFF : bits < 0 ? -size : size;
}

// Of two equal keys, the earlier wins. The kernel runs once for a token, and fetching unrolled code would take longer
// than the loop does.
int rank_among(int own, int first, int count) {
  const int key = keys[own];
  int rank = 0;
  [[dont_unroll]] for (int at = first; at < first + count; at += 8) {
    [[unroll]] for (int i = 0; i < 8; ++i) rank += int(keys[at + i] + int(at + i < own) > key);
  }
  return rank;
}

void main() {
  Floats logits = row_of(args.logits, GROUP.y);
  [[dont_unroll]] for (int expert = THREAD; expert < kPaddedExperts; expert += kThreads)
    keys[expert] = expert < kExperts ? key_of(logits.at[expert]) : 0x80000000;
  barrier();
  [[dont_unroll]] for (int expert = THREAD; expert < kPaddedExperts; expert += kThreads) {
    const int group = expert / kGroupSize, rank = rank_among(expert, group * kGroupSize, kGroupSize);
    if (rank >= kKept) continue;
    keys[kPaddedExperts + group * kKept + rank] = keys[expert];
    finalists[group * kKept + rank] = expert;
  }
  barrier();
  [[dont_unroll]] for (int i = THREAD; i < kFinalists; i += kThreads) {
    const int rank = rank_among(kPaddedExperts + i, kPaddedExperts, kFinalists);
    if (rank < kRanks) chosen[rank] = finalists[i], chosen_logits[rank] = logits.at[finalists[i]];
  }
  barrier();
  const float peak = chosen_logits[0];
  float total = 0;
  if (kRenormalizes) {
    for (int rank = 0; rank < kRanks; ++rank) total += exp(chosen_logits[rank] - peak);
  } else {
    for (int expert = THREAD; expert < kExperts; expert += kThreads) total += exp(logits.at[expert] - peak);
    total = workgroup_sum(total);
  }
  if (THREAD >= kRanks) return;
  Ints(args.experts).at[GROUP.y * kRanks + THREAD] = chosen[THREAD];
  Floats(args.weights).at[GROUP.y * kRanks + THREAD] = exp(chosen_logits[THREAD] - peak) / total * args.scale;
}
