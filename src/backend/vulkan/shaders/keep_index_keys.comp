#version 460
// Keeps the keys that a later block may need in the index's ring. The grid is columns by a segment's rows, from its
// last one back.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { IndexKeysArguments args; };

#include "pages.glsl"

void main() {
  const SegmentAt segment = Segments(args.pages.segment).first;
  const int size = args.keys.width, column = own_column(), row = args.rows - 1 - GROUP.y;
  if (column >= size || row <= args.rows - segment.draft_tokens - args.block) return;
  Floats waiting = Floats(ring_row(segment, args.ring_offset, segment.position + row, size));
  waiting.at[column] = row_of(args.keys, row).at[column];
  if (column < args.rotation.width) waiting.at[size + column] = row_of(args.rotation, row).at[column];
}
