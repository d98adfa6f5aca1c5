#version 460
// Finds the blocks that a row attends to, with a workgroup for each row. No memory grows with the context: a list
// is filled with scored blocks, cut down to the best, and filled again.

#include "common.glsl"

layout(local_size_x = kRankingThreads) in;
layout(push_constant) uniform Push { ChooseBlocksArguments args; };

#include "pages.glsl"

layout(constant_id = 0) const int kOwnEntries = 9;
const int kEntries = kOwnEntries * kRankingThreads;
const int kScoreBits = 31;

// A score is never negative, so its bits rank as it does. The list is in the order of the blocks.
shared uint scores[kEntries];
shared int blocks[kEntries];
shared int reaching[kScoreBits];
shared ivec2 tallies[kRankingThreads];

uint score_of(SegmentAt segment, int block) {
  const int size = args.queries.width;
  WordPairs key = WordPairs(pooled_key(args.pages, segment, block * args.block, args.block, size));
  float score = 0;
  for (int head = 0; head < args.heads; ++head) {
    Floats query = row_from(args.queries, GROUP.y, head * size);
    float sum = 0;
    for (int column = 0; column < size; column += 4) {
      // The key is zero past its size, so the last value may stand in there.
      const ivec4 at = min(column + ivec4(0, 1, 2, 3), size - 1);
      const vec4 quad = vec4(query.at[at.x], query.at[at.y], query.at[at.z], query.at[at.w]);
      sum = add_products(quad, unpack_halves(key.at[column / 4]), sum);
    }
    score += sum > 0 ? sum : 0;
  }
  return floatBitsToUint(score);
}

// Ties go to the earlier block.
void keep_best(int count) {
  if (THREAD < kScoreBits) reaching[THREAD] = 0;
  barrier();
  const int first = THREAD * kOwnEntries, own_count = count - first;
  uint own_scores[kOwnEntries];
  int own_blocks[kOwnEntries];
  for (int i = 0; i < kOwnEntries; ++i) {
    own_scores[i] = i < own_count ? scores[first + i] : 0;
    own_blocks[i] = blocks[first + i];
  }
  uint least = 0;
  [[dont_unroll]] for (int bit = kScoreBits - 1; bit >= 0; --bit) {
    int found = 0;
    for (int i = 0; i < kOwnEntries; ++i) found += int(own_scores[i] >= (least | 1u << bit));
    if (found > 0) atomicAdd(reaching[bit], found);
    barrier();
    if (reaching[bit] >= args.chosen_blocks) least |= 1u << bit;
  }
  ivec2 tally = ivec2(0);  // Of the scores above the least, and of those that equal it.
  for (int i = 0; i < kOwnEntries; ++i) tally += ivec2(own_scores[i] > least, i < own_count && own_scores[i] == least);
  tallies[THREAD] = tally;
  barrier();
  ivec2 before = ivec2(0);
  int kept_ties = args.chosen_blocks;
  [[dont_unroll]] for (int thread = 0; thread < kRankingThreads; ++thread) {
    if (thread < THREAD) before += tallies[thread];
    kept_ties -= tallies[thread].x;
  }
  int place = before.x + min(before.y, kept_ties);
  for (int i = 0; i < kOwnEntries; ++i) {
    if (i >= own_count || own_scores[i] < least || (own_scores[i] == least && before.y++ >= kept_ties)) continue;
    scores[place] = own_scores[i];
    blocks[place++] = own_blocks[i];
  }
  barrier();
}

void main() {
  const SegmentAt segment = Segments(args.pages.segment).first;
  const int whole_blocks = (segment.position + args.first_row + GROUP.y + 1) / args.block;
  if (whole_blocks <= args.chosen_blocks) return;
  for (int done = 0, kept = 0; done < whole_blocks; kept = args.chosen_blocks) {
    const int added = min(kEntries - kept, whole_blocks - done);
    for (int i = THREAD; i < added; i += kRankingThreads) {
      scores[kept + i] = score_of(segment, done + i);
      blocks[kept + i] = done + i;
    }
    keep_best(kept + added);
    done += added;
  }
  for (int i = THREAD; i <= args.chosen_blocks; i += kRankingThreads)
    Ints(args.chosen).at[GROUP.y * (args.chosen_blocks + 1) + i] = i < args.chosen_blocks ? blocks[i] : whole_blocks;
}
