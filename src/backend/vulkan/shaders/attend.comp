#version 460
// Attention without stored scores. A workgroup takes a tile of the queries that share a KV head through 64 positions at
// a time. The grid is spans by tiles by KV heads.
// 
// Span s has every page whose number is s modulo the spans, and a page that a query cannot see leaves its sums exactly
// as they are. So a row's bits depend neither on its tile nor on the rows beside it.

#include "common.glsl"

layout(local_size_x = 128) in;
layout(push_constant) uniform Push { AttendArguments args; };

#include "attention_output.glsl"
#include "pages.glsl"

layout(constant_id = 0) const int kSize = 256;  // Of a padded head.
layout(constant_id = 1) const bool kHasBytes = false;
layout(constant_id = 2) const int kSpans = 1;
layout(constant_id = 3) const int kQueries = 16;
layout(constant_id = 4) const int kValueLanes = 64;  // Threads side by side along a value: a power of two.

const int kThreads = int(gl_WorkGroupSize.x);
const int kQuads = kSize / 4;
// The three steps of a page deal out the work in three ways.
const int kScoredQueries = kQueries * kPagePositions / kThreads;
const int kWeighingThreads = kThreads / kQueries, kWeighedPositions = kPagePositions / kWeighingThreads;
const int kSummedQueries = kQueries * kValueLanes / kThreads;
const float kLowestScore = -1e30;

shared vec4 queries[kQueries * kQuads];
shared float scores[kPagePositions * kQueries];
shared float weights[kPagePositions * kQueries];
shared float factors[kQueries];  // By which a page shrinks the sums before it.
shared Address values[kPagePositions];
shared float value_scales[kPagePositions];

SegmentAt segment;

// Queries are numbered within the tile.
int query_row(int query) { return (GROUP.y * kQueries + query) / args.row_slots; }
int query_member(int query) { return (GROUP.y * kQueries + query) % args.row_slots; }
int query_head(int query) { return GROUP.z * args.sharing + query_member(query); }
bool exists(int query) { return query_row(query) < args.rows && query_member(query) < args.sharing; }

int length_with(int row) { return segment.position + args.first_row + row + 1; }
bool is_sparse(int row) { return args.chosen_blocks > 0 && length_with(row) / args.block > args.chosen_blocks; }

// The first place that a row sees, and the one after its last. A sparse row's places run through its chosen blocks.
ivec2 visible_places(int row) {
  if (is_sparse(row)) return ivec2(0, args.chosen_blocks * args.block + length_with(row) % args.block);
  return ivec2(args.window > 0 ? max(0, length_with(row) - args.window) : 0,
               args.visible_rows > 0 ? segment.position + args.visible_rows : length_with(row));
}

void load_queries() {
  [[dont_unroll]] for (int at = THREAD; at < kQueries * kQuads; at += kThreads) {
    const int query = at / kQuads, column = 4 * (at % kQuads);
    vec4 quad = vec4(0);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (exists(query) && column + i < args.queries.width)
        quad[i] = query_of(query_row(query), query_head(query)).at[column + i] * args.scale;
    }
    queries[at] = quad;
  }
}

void score_position(int position) {
  const int place = position % kPagePositions, slot = THREAD % kPagePositions;
  const int first_query = THREAD / kPagePositions * kScoredQueries;
  const Address head = plus(page_of(args.pages, segment, position), GROUP.z * args.head_bytes);
  Floats scales = Floats(plus(head, 2 * kPagePositions * kSize));
  if (first_query == 0) {
    values[slot] = plus(head, (kPagePositions + place) * kSize * (kHasBytes ? 1 : 2));
    if (kHasBytes) value_scales[slot] = scales.at[place];
  }
  float sums[kScoredQueries];
  [[unroll]] for (int i = 0; i < kScoredQueries; ++i) sums[i] = 0;
  const int kLoadedQuads = kHasBytes ? 4 : 2;
  [[dont_unroll]] for (int quad = 0; quad < kQuads; quad += kLoadedQuads) {
    const uvec4 words = WordQuads(head).at[quad / kLoadedQuads * kPagePositions + place];
    const float scale = kHasBytes ? scales.at[(1 + quad / 8) * kPagePositions + place] : 1;
    [[unroll]] for (int j = 0; j < kLoadedQuads; ++j) {
      const vec4 key = kHasBytes ? unpack_bytes(words[j]) * scale : unpack_halves(j == 0 ? words.xy : words.zw);
      [[unroll]] for (int i = 0; i < kScoredQueries; ++i)
        sums[i] = add_products(key, queries[(first_query + i) * kQuads + quad + j], sums[i]);
    }
  }
  [[unroll]] for (int i = 0; i < kScoredQueries; ++i) scores[slot * kQueries + first_query + i] = sums[i];
}

// `seen` is within the page. `total` is the sum of the weights of this thread's positions.
void weigh_scores(ivec2 seen, inout float peak, inout float total) {
  const int query = THREAD % kQueries, first = THREAD / kQueries * kWeighedPositions;
  const float earlier_peak = peak;
  for (int slot = max(0, seen.x); slot < min(kPagePositions, seen.y); ++slot)
    peak = max(peak, scores[slot * kQueries + query]);
  const float factor = peak == earlier_peak ? 1 : exp(earlier_peak - peak);
  if (first == 0) factors[query] = factor;
  precise float sum = total * factor;
  for (int slot = first; slot < first + kWeighedPositions; ++slot) {
    const float weight = slot >= seen.x && slot < seen.y ? exp(scores[slot * kQueries + query] - peak) : 0;
    weights[slot * kQueries + query] = weight;
    sum += weight;
  }
  total = sum;
}

void main() {
  segment = Segments(args.pages.segment).first;
  const int first_row = query_row(0), last_row = min(query_row(kQueries - 1), args.rows - 1);
  const int end = visible_places(last_row).y, first_page = visible_places(first_row).x / kPagePositions;
  const int own_first_page = first_page + (GROUP.x + kSpans - first_page % kSpans) % kSpans;
  if (own_first_page * kPagePositions < end) load_queries();
  barrier();

  const ivec2 seen = visible_places(min(query_row(THREAD % kQueries), last_row));
  const int quad = THREAD % kValueLanes, first_query = THREAD / kValueLanes * kSummedQueries;
  float peak = kLowestScore, total = 0;
  precise vec4 sums[kSummedQueries];
  [[unroll]] for (int i = 0; i < kSummedQueries; ++i) sums[i] = vec4(0);
  for (int start = own_first_page * kPagePositions; start < end; start += kSpans * kPagePositions) {
    // Places past the end repeat the last one, since their memory may not exist.
    int position = min(start + THREAD % kPagePositions, end - 1);
    if (is_sparse(first_row)) {
      const int block = Ints(args.chosen).at[first_row * (args.chosen_blocks + 1) + position / args.block];
      position = block * args.block + position % args.block;
    }
    score_position(position);
    barrier();
    weigh_scores(seen - start, peak, total);
    barrier();
    if (quad < kQuads) {
      [[unroll]] for (int i = 0; i < kSummedQueries; ++i) sums[i] *= factors[first_query + i];
      for (int slot = 0; slot < min(kPagePositions, end - start); ++slot) {
        const vec4 value = kHasBytes ? unpack_bytes(Words(values[slot]).at[quad]) * value_scales[slot]
                                     : unpack_halves(WordPairs(values[slot]).at[quad]);
        [[unroll]] for (int i = 0; i < kSummedQueries; ++i)
          sums[i] = fma(vec4(weights[slot * kQueries + first_query + i]), value, sums[i]);
      }
    }
    barrier();
  }

  // The pages' arrays are free now, and take the totals, the peaks and the sums to the threads that write them.
  weights[THREAD] = total;
  if (THREAD < kQueries) factors[THREAD] = peak;
  [[unroll]] for (int i = 0; i < kSummedQueries; ++i) {
    if (quad < kQuads) queries[(first_query + i) * kQuads + quad] = sums[i];
  }
  barrier();
  [[dont_unroll]] for (int at = THREAD; at < kQueries * kQuads; at += kThreads) {
    const int query = at / kQuads;
    if (!exists(query)) continue;
    precise float whole = 0;
    for (int part = 0; part < kWeighingThreads; ++part) whole += weights[part * kQueries + query];
    if (kSpans == 1) {
      write_output(query_row(query), query_head(query), 4 * (at % kQuads), queries[at] / whole);
      continue;
    }
    FloatQuads partial = partial_of(query_row(query), query_head(query), GROUP.x, kSpans);
    if (whole != 0) partial.at[at % kQuads] = queries[at];
    if (at % kQuads == 0) partial.at[kQuads] = vec4(factors[query], whole, 0, 0);
  }
}
