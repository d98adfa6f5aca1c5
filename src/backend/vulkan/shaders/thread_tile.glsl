// Without cooperative matrices, a thread sums 8 successive tokens for one row of each of the tile's panels.

#include "tile.glsl"

const int kOwnRows = kTileSize / kPanelRows, kOwnTokens = 8;
#define LANE (THREAD % kPanelRows)
#define FIRST_TOKEN (THREAD / kPanelRows * kOwnTokens)

vec4 sums[kOwnTokens];

void clear_sums() {
  [[unroll]] for (int token = 0; token < kOwnTokens; ++token) sums[token] = vec4(0);
}

// The sums move up a place each time, so that the loop need not be unrolled to keep them in registers.
void write_sums() {
  [[dont_unroll]] for (int token = FIRST_TOKEN; token < min(FIRST_TOKEN + kOwnTokens, tile_tokens); ++token) {
    [[dont_unroll]] for (int row = LANE; row < kTileSize; row += kPanelRows) {
      write_in_tile(token, row, sums[0].x);
      sums[0] = sums[0].yzwx;
    }
    [[unroll]] for (int i = 1; i < kOwnTokens; ++i) sums[i - 1] = sums[i];
  }
}
