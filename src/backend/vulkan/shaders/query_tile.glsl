// A tile of kQueries queries that share a KV head. The grid is spans by tiles by KV heads.

#include "attention_output.glsl"
#include "pages.glsl"

layout(constant_id = 5) const int kSharing = 8;   // Query heads for each KV head.
layout(constant_id = 6) const int kRowSlots = 8;  // That many, or whole tiles where each row sees its own blocks.
layout(constant_id = 7) const int kBlock = 0;     // Of the index, or 0 without one.

const float kLowestScore = -1e30;

SegmentAt segment;

// Queries are numbered within the tile.
int query_row(int query) { return (GROUP.y * kQueries + query) / kRowSlots; }
int query_member(int query) { return (GROUP.y * kQueries + query) % kRowSlots; }
int query_head(int query) { return GROUP.z * kSharing + query_member(query); }
bool exists(int query) { return query_row(query) < args.rows && query_member(query) < kSharing; }

int length_with(int row) { return segment.position + args.first_row + row + 1; }
bool is_sparse(int row) { return kBlock > 0 && length_with(row) / max(kBlock, 1) > args.chosen_blocks; }

// The first place that a row sees, and the one after its last. A sparse row's places run through its chosen blocks.
ivec2 visible_places(int row) {
  if (is_sparse(row)) return ivec2(0, args.chosen_blocks * kBlock + length_with(row) % max(kBlock, 1));
  return ivec2(args.window > 0 ? max(0, length_with(row) - args.window) : 0,
               args.visible_rows > 0 ? segment.position + args.visible_rows : length_with(row));
}

// Four columns of a query, scaled, with zeros where it has none.
vec4 load_query(int query, int column) {
  if (!exists(query)) return vec4(0);
  Floats head = query_of(query_row(query), query_head(query));
  vec4 quad;
  [[unroll]] for (int i = 0; i < 4; ++i) quad[i] = head.at[min(column + i, args.queries.width - 1)];
  return mix(vec4(0), quad * args.scale, lessThan(column + ivec4(0, 1, 2, 3), ivec4(args.queries.width)));
}
