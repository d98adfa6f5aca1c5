#version 460
// Norms and rotates heads. Keys go into the KV cache with their values, and queries stay where they are. The grid is
// the KV heads and then the queries' heads, by a segment's rows.

#include "common.glsl"

layout(local_size_x = kMaxHeadSize / 4) in;
layout(push_constant) uniform Push { StoreHeadsArguments args; };

#include "pages.glsl"
#include "workgroup_sum.glsl"
#include "head.glsl"

const int kKeyGroupThreads = 32 / 4;
shared vec2 magnitudes[gl_WorkGroupSize.x];  // Of each thread's keys and values.

uint to_bytes(vec4 values, float largest) {
  return pack_bytes(roundEven(values * (largest > 1e-30 ? 127 / largest : 0)));
}

void store_bytes(Address head, int place, int size, vec4 key, vec4 value) {
  magnitudes[THREAD] = vec2(largest_magnitude(key), largest_magnitude(value));
  barrier();
  if (4 * THREAD >= size) return;
  vec2 largest = vec2(0);
  const int group = THREAD / kKeyGroupThreads;
  for (int i = 0; i < kKeyGroupThreads; ++i) largest.x = max(largest.x, magnitudes[group * kKeyGroupThreads + i].x);
  for (int i = 0; i < size / 4; ++i) largest.y = max(largest.y, magnitudes[i].y);
  Words(head).at[(THREAD / 4 * kPagePositions + place) * 4 + THREAD % 4] = to_bytes(key, largest.x);
  Words(head).at[(kPagePositions + place) * (size / 4) + THREAD] = to_bytes(value, largest.y);
  Floats scales = Floats(plus(head, 2 * kPagePositions * size));
  if (THREAD == 0) scales.at[place] = largest.y / 127;
  if (THREAD % kKeyGroupThreads == 0) scales.at[(1 + group) * kPagePositions + place] = largest.x / 127;
}

void store_halves(Address head, int place, int size, vec4 key, vec4 value) {
  if (4 * THREAD >= size) return;
  WordPairs(head).at[(THREAD / 4 * kPagePositions + place) * 4 + THREAD % 4] = pack_halves(key);
  WordPairs(head).at[(kPagePositions + place) * (size / 4) + THREAD] = pack_halves(value);
}

void main() {
  const int size = args.projected.width, row = GROUP.y;
  const bool is_key = GROUP.x < args.kv_heads;
  const int start =
      is_key ? args.k_start + GROUP.x * size : args.q_start + (GROUP.x - args.kv_heads) * args.query_stride;
  Floats head = row_from(args.projected, row, start);
  NormAt norm = args.q_norm;
  if (is_key) norm = args.k_norm;
  const vec4 quad =
      norm_and_rotate(load_quad(head, size), size, norm, row_of(args.rotation, row), args.rotation.width / 2);
  if (!is_key) {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (4 * THREAD + i < size) head.at[4 * THREAD + i] = quad[i];
    }
    return;
  }
  const SegmentAt segment = Segments(args.pages.segment).first;
  const int position = segment.position + args.first_row + row;
  const Address stored = plus(page_of(args.pages, segment, position), GROUP.x * args.head_bytes);
  const vec4 value = load_quad(row_from(args.projected, row, args.v_start + GROUP.x * size), size);
  if (args.stores_bytes != 0) {
    store_bytes(stored, position % kPagePositions, padded(size), quad, value);
  } else {
    store_halves(stored, position % kPagePositions, padded(size), quad, value);
  }
}
