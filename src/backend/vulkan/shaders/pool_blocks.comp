#version 460
// Gives the index a key for each block that a segment finishes. The grid is the most such blocks.

#include "common.glsl"

layout(local_size_x = kMaxHeadSize / 4) in;
layout(push_constant) uniform Push { IndexKeysArguments args; };

#include "pages.glsl"
#include "workgroup_sum.glsl"
#include "head.glsl"

void main() {
  const SegmentAt segment = Segments(args.pages.segment).first;
  const int size = args.keys.width, start = (segment.position / args.block + GROUP.x) * args.block;
  const int first_row = start - segment.position;
  if (first_row + args.block > args.rows) return;
  vec4 key = vec4(0);
  for (int row = first_row; row < first_row + args.block; ++row) {
    const Address at =
        row < 0 ? ring_row(segment, args.ring_offset, segment.position + row, size) : row_address(args.keys, row);
    key += load_quad(Floats(at), size);
  }
  const Address angles = first_row < 0 ? plus(ring_row(segment, args.ring_offset, start, size), 4 * size)
                                       : row_address(args.rotation, first_row);
  key = norm_and_rotate(key / args.block, size, args.norm, Floats(angles), args.rotation.width / 2);
  if (4 * THREAD < padded(size))
    WordPairs(pooled_key(args.pages, segment, start, args.block, size)).at[THREAD] = pack_halves(key);
}
