// A prompt's product, in tiles of 64 tokens by 64 rows of the matrix. For each unit, half the threads bring one row's
// weights into shared memory, and the others one token's inputs. The grid is tiles of rows by tiles of tokens.

layout(local_size_x = 2 * kTileSize) in;
layout(push_constant) uniform Push { ProductArguments args; };

#include "product.glsl"

#define LOADS_WEIGHTS (THREAD < kTileSize)
#define LOADED (THREAD % kTileSize)

shared int output_rows[kTileSize];
int tile_tokens;
Address own_panel;
FloatQuads own_inputs;

// False if the tile has nothing to do. Rows and tokens past the last repeat it, and are not written.
bool open_tile() {
  const bool is_dense = is_null(args.blobs);
  ExpertTile tile = ExpertTile(0, GROUP.y * kTileSize, min(kTileSize, args.tokens - GROUP.y * kTileSize));
  if (!is_dense) tile = ExpertTiles(args.tiles).at[GROUP.y];
  const Address weights = is_dense ? args.weights : weights_of_expert(tile.expert);
  if (tile.rows == 0 || is_null(weights)) return false;
  tile_tokens = tile.rows;
  own_panel = panel_of(weights, min(GROUP.x * kTileSize + LOADED, args.outputs.width - 1) / kPanelRows);
  const int place = tile.first + min(LOADED, tile.rows - 1), row = is_dense ? place : Ints(args.choices).at[place];
  own_inputs = FloatQuads(row_address(args.inputs, row / args.choices_per_input));
  if (LOADS_WEIGHTS) output_rows[LOADED] = row;
  return true;
}

void write_in_tile(int token, int row, float sum) {
  if (token < tile_tokens) write_sum(output_rows[token], GROUP.x * kTileSize + row, sum, args.finish);
}
