// Without cooperative matrices, a thread sums 8 successive tokens for 4 successive rows.

const int kRows = kTileRows;

#include "tile.glsl"

const int kOwnRows = kRows / kPanelRows, kOwnTokens = 8;
#define FIRST_TOKEN (THREAD / kPanelRows * kOwnTokens)

// In shared memory, the rows that neighbouring threads read at the same time lie side by side.
#define LOADED_PLACE (LOADED_ROW % kOwnRows * kPanelRows + LOADED_ROW / kOwnRows)
int place_of_own_row(int row) { return row * kPanelRows + LANE; }

vec4 sums[kOwnTokens];

void clear_sums() {
  [[unroll]] for (int token = 0; token < kOwnTokens; ++token) sums[token] = vec4(0);
}

// The sums move up a place each time, so that the loop need not be unrolled to keep them in registers.
void write_sums() {
  [[dont_unroll]] for (int token = FIRST_TOKEN; token < min(FIRST_TOKEN + kOwnTokens, tile_tokens); ++token) {
    write_in_tile(token, kOwnRows * LANE, sums[0]);
    [[unroll]] for (int i = 1; i < kOwnTokens; ++i) sums[i - 1] = sums[i];
  }
}
