#version 460
// A prompt's attention on cooperative matrices, page by page and without stored scores. Keys and values are F16, and
// are multiplied where they lie. Subgroups share out a page's positions to score them, and then a value's columns.
//
// A page that a query cannot see leaves its sums exactly as they are, so a row's bits do not depend on its tile.

#include "matrices.glsl"
#include "common.glsl"

layout(local_size_x = 128) in;
layout(push_constant) uniform Push { AttendArguments args; };
layout(constant_id = 0) const int kSize = 256;  // Of a padded head.

const int kQueries = kMatrixQueries;

#include "query_tile.glsl"

const int kThreads = int(gl_WorkGroupSize.x);
const int kDown = kQueries / kM, kAcross = (kSize / kN + kSubgroups - 1) / kSubgroups;
// Four threads weigh a query's scores, 16 each.
const int kParts = kThreads / kQueries, kPartQuads = kPagePositions / 4 / kParts;
// It cancels in the end. Without it, the many small weights of a long context would be subnormal halves, which have few
// bits and which a GPU may take for 0.
const float kPeakWeight = 32768;
#define QUERY (THREAD % kQueries)
#define PART (THREAD / kQueries)

// In pieces of 16 bytes, with one spare in each row to keep successive rows out of each other's banks.
const int kQueryStride = kSize / 8 + 1, kScoreStride = kPagePositions / 4 + 1, kWeightStride = kPagePositions / 8 + 1;
shared uvec4 queries[kQueries * kQueryStride];
shared vec4 scores[kQueries * kScoreStride];
shared uvec4 weights[kQueries * kWeightStride];
shared float by_part[kParts][kQueries];

Sums sums[kDown * kAcross];

int own_first_column(int j) { return (j * kSubgroups + SUBGROUP) * kN; }

void score(WordQuads head) {
  const int kRunPieces = kSize % 64 == 0 ? 8 : 2;  // Their loads overlap.
  [[dont_unroll]] for (int first = SUBGROUP * kN; first < kPagePositions; first += kSubgroups * kN) {
    Sums own[kDown];
    [[unroll]] for (int i = 0; i < kDown; ++i) own[i] = Sums(0);
    [[dont_unroll]] for (int run = 0; run < kSize / 8; run += kRunPieces) {
      [[unroll]] for (int j = 0; j < kRunPieces; j += kK / 8) {
        Right keys;
        coopMatLoad(keys, head.at, (run + j / 2 * 2) * kPagePositions + 2 * first + j % 2, 2, kByColumns);
        [[unroll]] for (int i = 0; i < kDown; ++i) {
          Left some;
          coopMatLoad(some, queries, i * kM * kQueryStride + run + j, kQueryStride, kByRows);
          own[i] = coopMatMulAdd(some, keys, own[i]);
        }
      }
    }
    [[unroll]] for (int i = 0; i < kDown; ++i)
      coopMatStore(own[i], scores, i * kM * kScoreStride + first / 4, kScoreStride, kByRows);
  }
}

// `seen` is within the page. A query's first 16 scores give way to the factor by which the page shrinks its sums.
void weigh(ivec2 seen, inout float peak, inout float total) {
  const int first = QUERY * kScoreStride + PART * kPartQuads;
  vec4 own[kPartQuads], peaks = vec4(kLowestScore);
  [[unroll]] for (int i = 0; i < kPartQuads; ++i) {
    const uvec4 places = 4 * (PART * kPartQuads + i) + ivec4(0, 1, 2, 3) - seen.x;
    own[i] = mix(vec4(kLowestScore), scores[first + i], lessThan(places, uvec4(seen.y - seen.x)));
    peaks = max(peaks, own[i]);
  }
  by_part[PART][QUERY] = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
  barrier();
  const float earlier_peak = peak;
  [[unroll]] for (int part = 0; part < kParts; ++part) peak = max(peak, by_part[part][QUERY]);
  const float factor = peak == earlier_peak ? 1 : exp(earlier_peak - peak);
  scores[QUERY * kScoreStride + PART] = vec4(factor);
  precise vec4 added = vec4(0);
  [[unroll]] for (int i = 0; i < kPartQuads; ++i) {
    own[i] = mix(nearest_halves(kPeakWeight * exp(own[i] - peak)), vec4(0), equal(own[i], vec4(kLowestScore)));
    added += own[i];
  }
  [[unroll]] for (int i = 0; i < kPartQuads; i += 2)
    weights[QUERY * kWeightStride + (PART * kPartQuads + i) / 2] = pack_exact_halves(own[i], own[i + 1]);
  precise float sum = fma(total, factor, (added.x + added.y) + (added.z + added.w));
  total = sum;
}

void add_values(WordQuads head) {
  [[unroll]] for (int i = 0; i < kDown; ++i) {
    Sums factors;
    coopMatLoad(factors, scores, i * kM * kScoreStride, kScoreStride, kByRows);
    [[unroll]] for (int j = 0; j < kAcross; ++j) sums[i * kAcross + j] = sums[i * kAcross + j] * factors;
  }
  [[dont_unroll]] for (int place = 0; place < kPagePositions; place += kK) {
    Left own[kDown];
    [[unroll]] for (int i = 0; i < kDown; ++i)
      coopMatLoad(own[i], weights, i * kM * kWeightStride + place / 8, kWeightStride, kByRows);
    [[unroll]] for (int j = 0; j < kAcross; ++j) {
      Right values;
      const int column = min(own_first_column(j), kSize - kN);
      coopMatLoad(values, head.at, ((kPagePositions + place) * kSize + column) / 8, kSize / 8, kByRows);
      [[unroll]] for (int i = 0; i < kDown; ++i)
        sums[i * kAcross + j] = coopMatMulAdd(own[i], values, sums[i * kAcross + j]);
    }
  }
}

// The scores' array takes the sums to the threads, 64 columns at a time.
void write_sums() {
  [[dont_unroll]] for (int first = 0; first < kSize; first += kPagePositions) {
    [[unroll]] for (int i = 0; i < kDown * kAcross; ++i) {
      const int column = own_first_column(i % kAcross) - first;
      if (column >= 0 && column < kPagePositions)
        coopMatStore(sums[i], scores, i / kAcross * kM * kScoreStride + column / 4, kScoreStride, kByRows);
    }
    barrier();
    const int kQuads = kPagePositions / 4, quad = THREAD % kQuads;
    [[dont_unroll]] for (int query = THREAD / kQuads; query < kQueries; query += kThreads / kQuads) {
      precise float total = (by_part[0][query] + by_part[1][query]) + (by_part[2][query] + by_part[3][query]);
      const vec4 sum = scores[query * kScoreStride + quad];
      if (exists(query)) write_output(query_row(query), query_head(query), first + 4 * quad, sum / total);
    }
    barrier();
  }
}

void main() {
  segment = Segments(args.pages.segment).first;
  [[dont_unroll]] for (int at = THREAD; at < kQueries * kSize / 8; at += kThreads) {
    const int query = at / (kSize / 8), piece = at % (kSize / 8);
    queries[query * kQueryStride + piece] =
        uvec4(pack_halves(load_query(query, 8 * piece)), pack_halves(load_query(query, 8 * piece + 4)));
  }
  barrier();
  const int last_row = min(query_row(kQueries - 1), args.rows - 1);
  const ivec2 seen = visible_places(min(query_row(QUERY), last_row));
  const int first_page = visible_places(query_row(0)).x / kPagePositions, end = visible_places(last_row).y;
  float peak = kLowestScore, total = 0;
  [[unroll]] for (int i = 0; i < kDown * kAcross; ++i) sums[i] = Sums(0);
  for (int start = first_page * kPagePositions; start < end; start += kPagePositions) {
    WordQuads head = WordQuads(plus(page_of(args.pages, segment, start), GROUP.z * args.head_bytes));
    score(head);
    barrier();
    weigh(seen - start, peak, total);
    barrier();
    add_values(head);
    barrier();
  }
  by_part[PART][QUERY] = total;
  write_sums();
}
