#version 460
// A prompt's product with a quantised matrix, on cooperative matrices. A step is one unit. A subgroup multiplies all
// the tile's tokens by as many rows as it has threads.

#include "matrices.glsl"
#include "common.glsl"

const int kRows = kMatrixTileRows;

#include "tile.glsl"

// Then each factor is the sum of two halves, and three products keep about 20 bits.
layout(constant_id = 7) const bool kIsFine = false;

const int kAcross = kSubgroupSize / kN, kDown = kTileTokens / kM;
const int kPieces = kHalfPieces + (kIsFine ? kLowHalfPieces : 0), kLoadedPieces = kPieces / 2;
// The spare piece keeps successive rows out of each other's banks.
const int kStride = kPieces + 1;

// In pieces of 8 halves: the weights' rows and then the tokens. At the end it takes the sums to the threads.
shared uvec4 factors[(kRows + kTileTokens) * kStride];
shared float token_scales[kTileTokens];

StoredUnit next_unit;
uvec4 next_inputs[kLoadedPieces];
Sums sums[kDown * kAcross];

void fetch(int unit) {
  next_unit = fetch_unit(own_panel, LANE, unit, 0);
  [[unroll]] for (int i = 0; i < kLoadedPieces; ++i)
    next_inputs[i] = WordQuads(own_inputs).at[unit * kPieces + LOADED_HALF * kLoadedPieces + i];
}

void stage(int unit) {
  const Unit decoded = decode_unit(next_unit, LANE, unit);
  [[unroll]] for (int i = 0; i < kHalfPieces; ++i) {
    const vec4 first = weights_of(decoded, 2 * i), second = weights_of(decoded, 2 * i + 1);
    const vec4 high_first = nearest_halves(first), high_second = nearest_halves(second);
    factors[LOADED_ROW * kStride + i] = pack_exact_halves(high_first, high_second);
    if (kIsFine)
      factors[LOADED_ROW * kStride + kHalfPieces + i] = pack_exact_halves(first - high_first, second - high_second);
  }
  [[unroll]] for (int i = 0; i < kLoadedPieces; ++i)
    factors[(kRows + LOADED_TOKEN) * kStride + LOADED_HALF * kLoadedPieces + i] = next_inputs[i];
}

void multiply(int weights_piece, int inputs_piece) {
  Right weights[kAcross];
  [[unroll]] for (int j = 0; j < kAcross; ++j)
    coopMatLoad(weights[j], factors, (SUBGROUP * kSubgroupSize + j * kN) * kStride + weights_piece, kStride,
                kByColumns);
  [[unroll]] for (int i = 0; i < kDown; ++i) {
    if (i * kM >= tile_tokens) continue;
    Left inputs;
    coopMatLoad(inputs, factors, (kRows + i * kM) * kStride + inputs_piece, kStride, kByRows);
    [[unroll]] for (int j = 0; j < kAcross; ++j)
      sums[i * kAcross + j] = coopMatMulAdd(inputs, weights[j], sums[i * kAcross + j]);
  }
}

// Only shared memory shows which element a thread holds.
void write_sums() {
  const int kQuads = kRows / 4, kQuadStride = kQuads + 1;
  [[dont_unroll]] for (int first = 0; first < tile_tokens; first += kM) {
    [[unroll]] for (int i = 0; i < kDown * kAcross; ++i) {
      if (i / kAcross * kM == first)
        coopMatStore(sums[i], factors, (SUBGROUP * kSubgroupSize + i % kAcross * kN) / 4, kQuadStride, kByRows);
    }
    barrier();
    for (int token = THREAD / kQuads; token < kM; token += kTileThreads / kQuads) {
      const vec4 quad = uintBitsToFloat(factors[token * kQuadStride + THREAD % kQuads]);
      write_in_tile(first + token, 4 * (THREAD % kQuads), quad * token_scales[first + token]);
    }
    barrier();
  }
}

void main() {
  if (!open_tile()) return;
  if (LOADED_HALF == 0) token_scales[LOADED_TOKEN] = Floats(own_inputs).at[4 * count_units() * kPieces];
  [[unroll]] for (int i = 0; i < kDown * kAcross; ++i) sums[i] = Sums(0);
  fetch(0);
  for (int unit = 0; unit < count_units(); ++unit) {
    stage(unit);
    barrier();
    fetch(min(unit + 1, count_units() - 1));
    [[dont_unroll]] for (int term = 0; term < (kIsFine ? 3 : 1); ++term) {
      [[unroll]] for (int piece = 0; piece < kHalfPieces; piece += kK / 8)
        multiply(piece + (term == 1 ? kHalfPieces : 0), piece + (term == 2 ? kHalfPieces : 0));
    }
    barrier();
  }
  write_sums();
}
