#version 460
// Attention in F32, without stored scores. A workgroup takes its queries through 64 positions at a time. Shared memory
// is slower than the arithmetic, so each thread uses what it reads there for several positions or columns.
//
// Span s has every page whose number is s modulo the spans, and a page that a query cannot see leaves its sums exactly
// as they are. So a row's bits depend neither on its tile nor on the rows beside it.

#include "common.glsl"

layout(local_size_x = 256) in;
layout(push_constant) uniform Push { AttendArguments args; };

layout(constant_id = 0) const int kSize = 256;  // Of a padded head.
layout(constant_id = 1) const bool kHasBytes = false;
layout(constant_id = 2) const int kSpans = 1;
// Two powers of two: the threads that share a key's runs of 16 columns, at most 8, and those along a value, at least 4.
layout(constant_id = 3) const int kKeyLanes = 8;
layout(constant_id = 4) const int kValueLanes = 64;

const int kQueries = kFloatQueries;

#include "query_tile.glsl"

const int kThreads = int(gl_WorkGroupSize.x), kQuads = kSize / 4, kRuns = kSize / 16;
// To score, a thread takes two positions, some of their runs and kKeyLanes queries.
const int kPairs = kPagePositions / 2;
// To sum, it takes four columns of some positions, for all queries.
const int kSummingGroups = kThreads / kValueLanes, kOwnValues = kPagePositions / kSummingGroups;
#define PAIR (THREAD % kPairs)
#define QUERY (THREAD / kPairs)

shared vec4 queries[kQueries * kQuads];
// Two positions' scores, by key lane, query and pair. At the end it takes the sums to the threads that write them.
shared vec2 parts[8 * kThreads];
shared float peaks[kQueries][kPairs];
shared float weights[kPagePositions * kQueries];
shared float factors[kQueries];  // By which a page shrinks the sums before it.
shared Address values[kPagePositions];
shared float value_scales[kPagePositions];

vec4 sums[kQueries];

void load_queries() {
  [[dont_unroll]] for (int at = THREAD; at < kQueries * kQuads; at += kThreads)
    queries[at] = load_query(at / kQuads, 4 * (at % kQuads));
}

// Places past the end repeat the last one, since their memory may not exist.
int position_at(int place, int end) {
  const int within = min(place, end - 1), row = query_row(0);
  if (!is_sparse(row)) return within;
  const int size = max(kBlock, 1);
  return Ints(args.chosen).at[row * (args.chosen_blocks + 1) + within / size] * size + within % size;
}

void load_run(Address head, int place, int run, out vec4 keys[4]) {
  const int at = run * kPagePositions + place;
  if (kHasBytes) {
    const uvec4 words = WordQuads(head).at[at];
    const float scale = Floats(plus(head, 2 * kPagePositions * kSize)).at[(1 + run / 2) * kPagePositions + place];
    [[unroll]] for (int i = 0; i < 4; ++i) keys[i] = unpack_bytes(words[i]) * scale;
  } else {
    const uvec4 first = WordQuads(head).at[2 * at], second = WordQuads(head).at[2 * at + 1];
    keys = vec4[](unpack_halves(first.xy), unpack_halves(first.zw), unpack_halves(second.xy), unpack_halves(second.zw));
  }
}

void score(int start, int end) {
  const int lane = QUERY % kKeyLanes, first_query = QUERY - lane;
  Address heads[2];
  int places[2];
  [[unroll]] for (int side = 0; side < 2; ++side) {
    const int slot = side * kPairs + PAIR, position = position_at(start + slot, end);
    places[side] = position % kPagePositions;
    heads[side] = plus(page_of(args.pages, segment, position), GROUP.z * args.head_bytes);
    if (QUERY != side) continue;
    values[slot] = plus(heads[side], (kPagePositions + places[side]) * kSize * (kHasBytes ? 1 : 2));
    if (kHasBytes) value_scales[slot] = Floats(plus(heads[side], 2 * kPagePositions * kSize)).at[places[side]];
  }
  vec2 own[kKeyLanes];
  [[unroll]] for (int i = 0; i < kKeyLanes; ++i) own[i] = vec2(0);
  [[dont_unroll]] for (int run = lane; run < kRuns; run += kKeyLanes) {
    vec4 first[4], second[4];
    load_run(heads[0], places[0], run, first);
    load_run(heads[1], places[1], run, second);
    [[unroll]] for (int i = 0; i < 4 * kKeyLanes; ++i) {
      const vec4 query = queries[(first_query + i / 4) * kQuads + 4 * run + i % 4];
      own[i / 4].x = add_products(first[i % 4], query, own[i / 4].x);
      own[i / 4].y = add_products(second[i % 4], query, own[i / 4].y);
    }
  }
  [[unroll]] for (int i = 0; i < kKeyLanes; ++i) parts[(lane * kQueries + first_query + i) * kPairs + PAIR] = own[i];
}

// A thread takes one query's pair. `seen` is within the page, and `total` is the sum of the thread's weights.
void weigh(ivec2 seen, inout float peak, inout float total) {
  precise vec2 scores = vec2(0);
  [[unroll]] for (int lane = 0; lane < kKeyLanes; ++lane) scores += parts[lane * kThreads + THREAD];
  const bvec2 is_seen = lessThan(uvec2(PAIR + ivec2(0, kPairs) - seen.x), uvec2(seen.y - seen.x));
  scores = mix(vec2(kLowestScore), scores, is_seen);
  peaks[QUERY][PAIR] = max(scores.x, scores.y);
  barrier();
  const float earlier_peak = peak;
  [[unroll]] for (int pair = 0; pair < kPairs; ++pair) peak = max(peak, peaks[QUERY][pair]);
  const float factor = peak == earlier_peak ? 1 : exp(earlier_peak - peak);
  if (PAIR == 0) factors[QUERY] = factor;
  const vec2 own = mix(vec2(0), exp(scores - peak), is_seen);
  weights[PAIR * kQueries + QUERY] = own.x;
  weights[(kPairs + PAIR) * kQueries + QUERY] = own.y;
  precise float sum = fma(total, factor, own.x + own.y);
  total = sum;
}

void add_values() {
  const int kFetched = kOwnValues < 4 ? kOwnValues : 4;
  const int quad = min(THREAD % kValueLanes, kQuads - 1), own_first = THREAD / kValueLanes * kOwnValues;
  [[unroll]] for (int i = 0; i < kQueries; ++i) sums[i] *= factors[i];
  [[dont_unroll]] for (int first = own_first; first < own_first + kOwnValues; first += kFetched) {
    uvec2 words[kFetched];
    [[unroll]] for (int j = 0; j < kFetched; ++j)
      words[j] = kHasBytes ? uvec2(Words(values[first + j]).at[quad]) : WordPairs(values[first + j]).at[quad];
    [[unroll]] for (int j = 0; j < kFetched; ++j) {
      const vec4 value = kHasBytes ? unpack_bytes(words[j].x) * value_scales[first + j] : unpack_halves(words[j]);
      [[unroll]] for (int i = 0; i < kQueries; ++i) {
        precise vec4 sum = fma(vec4(weights[(first + j) * kQueries + i]), value, sums[i]);
        sums[i] = sum;
      }
    }
  }
}

void write_quad(int query, int quad, vec4 sum) {
  precise float whole = 0;
  [[dont_unroll]] for (int first = 0; first < kPairs; first += 8) {
    [[unroll]] for (int i = 0; i < 8; ++i) whole += peaks[query][first + i];
  }
  if (kSpans == 1) {
    write_output(query_row(query), query_head(query), 4 * quad, sum / whole);
    return;
  }
  FloatQuads partial = partial_of(query_row(query), query_head(query), GROUP.x, kSpans);
  partial.at[quad] = sum;
  if (quad == 0) partial.at[kQuads] = vec4(factors[query], whole, 0, 0);
}

// The groups' sums meet in shared memory, for half of the queries at a time.
void write_sums() {
  const int kAtOnce = kQueries / 2;
  [[dont_unroll]] for (int first = 0; first < kQueries; first += kAtOnce) {
    [[unroll]] for (int i = 0; i < kAtOnce; ++i) {
      parts[2 * i * kThreads + THREAD] = sums[i].xy;
      parts[(2 * i + 1) * kThreads + THREAD] = sums[i].zw;
      sums[i] = sums[kAtOnce + i];
    }
    barrier();
    const int i = THREAD / kValueLanes, quad = THREAD % kValueLanes;
    if (i < kAtOnce && quad < kQuads && exists(first + i)) {
      precise vec4 sum = vec4(0);
      for (int at = 2 * i * kThreads + quad; at < (2 * i + 1) * kThreads; at += kValueLanes)
        sum += vec4(parts[at], parts[at + kThreads]);
      write_quad(first + i, quad, sum);
    }
    barrier();
  }
}

void main() {
  segment = Segments(args.pages.segment).first;
  const int last_row = min(query_row(kQueries - 1), args.rows - 1);
  const int end = visible_places(last_row).y, first_page = visible_places(query_row(0)).x / kPagePositions;
  const int own_start = (first_page + (GROUP.x + kSpans - first_page % kSpans) % kSpans) * kPagePositions;
  if (own_start >= end) {
    if (THREAD < kQueries && exists(THREAD))
      partial_of(query_row(THREAD), query_head(THREAD), GROUP.x, kSpans).at[kQuads] = vec4(kLowestScore, 0, 0, 0);
    return;
  }
  load_queries();
  barrier();
  const ivec2 seen = visible_places(min(query_row(QUERY), last_row));
  float peak = kLowestScore, total = 0;
  [[unroll]] for (int i = 0; i < kQueries; ++i) sums[i] = vec4(0);
  for (int start = own_start; start < end; start += kSpans * kPagePositions) {
    score(start, end);
    barrier();
    weigh(seen - start, peak, total);
    barrier();
    add_values();
    barrier();
  }
  // These two arrays are free now, and take the totals and the peaks to the threads that write them.
  peaks[QUERY][PAIR] = total;
  if (PAIR == 0) factors[QUERY] = peak;
  write_sums();
}
