// A prompt's product, in tiles of 64 tokens by kRows rows of the matrix. Step by step, each thread brings one row's
// weights and half of a token's inputs into shared memory. The grid is tiles of rows by tiles of tokens.

layout(local_size_x = kTileThreads) in;
layout(push_constant) uniform Push { ProductArguments args; };

#include "product.glsl"

#define LANE (THREAD % kPanelRows)
#define LOADED_ROW (THREAD % kRows)
#define LOADED_TOKEN (THREAD / 2)
#define LOADED_HALF (THREAD % 2)

shared int output_rows[kTileTokens];
int tile_tokens;
Address own_panel;
Address own_inputs;

// False if the tile has nothing to do. Rows and tokens past the last repeat it, and are not written.
bool open_tile() {
  const bool is_dense = is_null(args.blobs);
  ExpertTile tile = ExpertTile(0, GROUP.y * kTileTokens, min(kTileTokens, args.tokens - GROUP.y * kTileTokens));
  if (!is_dense) tile = ExpertTiles(args.tiles).at[GROUP.y];
  const Address weights = is_dense ? args.weights : weights_of_expert(tile.expert);
  if (tile.rows == 0 || is_null(weights)) return false;
  tile_tokens = tile.rows;
  own_panel = panel_of(weights, min(GROUP.x * kRows + LOADED_ROW, args.outputs.width - 1) / kPanelRows);
  const int place = tile.first + min(LOADED_TOKEN, tile.rows - 1);
  const int row = is_dense ? place : Ints(args.choices).at[place];
  own_inputs = row_address(args.inputs, row / args.choices_per_input);
  if (LOADED_HALF == 0) output_rows[LOADED_TOKEN] = row;
  return true;
}

// Four successive rows of the tile.
void write_in_tile(int token, int first_row, vec4 sums) {
  const int column = GROUP.x * kRows + first_row;
  if (token >= tile_tokens) return;
  if (column + 4 <= args.outputs.width && args.outputs.at.x % 16 == 0) {
    FloatQuads outputs = FloatQuads(row_from(args.outputs, output_rows[token], column));
    outputs.at[0] = finished(sums, reads_outputs() ? outputs.at[0] : vec4(0));
    return;
  }
  Floats outputs = row_of(args.outputs, output_rows[token]);
  [[dont_unroll]] for (int at = column; at < min(column + 4, args.outputs.width); ++at, sums = sums.yzwx)
    outputs.at[at] = finished(sums, vec4(reads_outputs() ? outputs.at[at] : 0)).x;
}
