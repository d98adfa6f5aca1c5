#version 460
// A prompt's product with a quantised matrix, in 8-bit integer dots. The inputs are rounded on their way into shared
// memory, with a scale for each unit, so rows need no rounded copy.

#extension GL_EXT_integer_dot_product : require

#include "common.glsl"
#include "thread_tile.glsl"

layout(constant_id = 7) const bool kIsFine = false;  // Then an input has a second digit.
const int kLowDigitSteps = 254;

// By halves of a unit.
shared uvec4 codes[2][kTileSize];
shared uvec4 high_digits[2][kTileSize];
shared uvec4 low_digits[2][kTileSize];
shared vec4 lines[kTileSize];        // A row's slopes and offsets.
shared vec4 input_facts[kTileSize];  // A token's scale, and the sums of its rounded halves.

int dot_bytes(uvec4 first, uvec4 second) {
  const ivec4 a = ivec4(first), b = ivec4(second);
  return dotPacked4x8EXT(a.x, b.x) + dotPacked4x8EXT(a.y, b.y) + dotPacked4x8EXT(a.z, b.z) + dotPacked4x8EXT(a.w, b.w);
}

int dot_digits(uvec4 bytes, uvec4 high, uvec4 low) {
  return kIsFine ? dot_bytes(bytes, high) * kLowDigitSteps + dot_bytes(bytes, low) : dot_bytes(bytes, high);
}

void round_inputs(int unit) {
  vec4 values[kUnitQuads];
  float largest = 0;
  [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad) {
    values[quad] = own_inputs.at[unit * kUnitQuads + quad];
    largest = max(largest, largest_magnitude(values[quad]));
  }
  const float inverse = largest > 1e-30 ? 127 / largest : 0;
  vec4 facts = vec4(largest / (kIsFine ? 127 * kLowDigitSteps : 127));
  [[unroll]] for (int side = 0; side < 2; ++side) {
    uvec4 high, low;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const vec4 exact = values[4 * side + i] * inverse, whole = roundEven(exact);
      high[i] = pack_bytes(whole);
      low[i] = pack_bytes(roundEven((exact - whole) * kLowDigitSteps));
    }
    high_digits[side][LOADED] = high;
    if (kIsFine) low_digits[side][LOADED] = low;
    facts[1 + side] = facts.x * dot_digits(uvec4(kLowBits), high, low);
  }
  facts.w = facts.y + facts.z;
  input_facts[LOADED] = facts;
}

void multiply_unit() {
  uvec4 own_codes[kOwnRows][2];
  vec4 own_lines[kOwnRows];
  [[unroll]] for (int row = 0; row < kOwnRows; ++row) {
    own_codes[row] = uvec4[](codes[0][row * kPanelRows + LANE], codes[1][row * kPanelRows + LANE]);
    own_lines[row] = lines[row * kPanelRows + LANE];
  }
  [[unroll]] for (int token = 0; token < kOwnTokens; ++token) {
    const int at = FIRST_TOKEN + token;
    const uvec4 high[2] = uvec4[](high_digits[0][at], high_digits[1][at]);
    const uvec4 low[2] = uvec4[](kIsFine ? low_digits[0][at] : uvec4(0), kIsFine ? low_digits[1][at] : uvec4(0));
    const vec4 facts = input_facts[at];
    [[unroll]] for (int row = 0; row < kOwnRows; ++row) {
      const int first = dot_digits(own_codes[row][0], high[0], low[0]);
      const int second = dot_digits(own_codes[row][1], high[1], low[1]);
      const vec4 line = own_lines[row];
      precise float sum = sums[token][row];
      if (kHasTwoGroups) {
        sum = fma(line.z, facts.y, fma(line.w, facts.z, fma(fma(line.x, float(first), line.y * second), facts.x, sum)));
      } else {
        sum = fma(line.z, facts.w, fma(line.x * (first + second), facts.x, sum));
      }
      sums[token][row] = sum;
    }
  }
}

void main() {
  if (!open_tile()) return;
  clear_sums();
  for (int unit = 0; unit < count_units(); ++unit) {
    if (LOADS_WEIGHTS) {
      const Unit loaded = load_unit(own_panel, LANE, unit);
      codes[0][LOADED] = uvec4(loaded.quads[0], loaded.quads[1], loaded.quads[2], loaded.quads[3]);
      codes[1][LOADED] = uvec4(loaded.quads[4], loaded.quads[5], loaded.quads[6], loaded.quads[7]);
      lines[LOADED] = vec4(loaded.slopes, loaded.offsets);
    } else {
      round_inputs(unit);
    }
    barrier();
    if (FIRST_TOKEN < tile_tokens) multiply_unit();
    barrier();
  }
  write_sums();
}
