#version 460
// A decode step's product with a quantised matrix, in integer dots. Inputs are rounded to 16 bits as they are staged:
// two digits, with a scale for each half of a unit.

#include "dots.glsl"
#include "common.glsl"
#include "panel.glsl"

const int kStagedHalves = 2 * kStagedUnits;
const float kLargestNumber = 127 * 256;

// By token, and then by half of a unit.
shared uvec4 high_digits[kTokens * kStagedHalves];
shared uvec4 low_digits[kTokens * kStagedHalves];
shared vec2 facts[kTokens * kStagedHalves];  // The scale, and the sum of the rounded inputs.

void fetch(int first_unit) { fetch_quantised(first_unit); }

int dot_digits(uvec4 bytes, uvec4 high, uvec4 low) { return add_dots(bytes, low, 256 * add_dots(bytes, high, 0)); }

void round_half(FloatQuads inputs, int first_quad, int place) {
  vec4 values[4];
  float largest = 0;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    values[i] = inputs.at[first_quad + i];
    largest = max(largest, largest_magnitude(values[i]));
  }
  const float inverse = largest > 1e-30 ? kLargestNumber / largest : 0;
  uvec4 high, low;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    // Adding 1.5 * 2^23 leaves a float's rounded value in its last bits. With 128 more, both digits are signed.
    precise vec4 shifted = fma(values[i], vec4(inverse), vec4(12582912 + 128));
    const uvec4 numbers = floatBitsToUint(shifted);
    const uvec2 pairs = numbers.xy & 0xFFFF | numbers.zw << 16;
    high[i] = pairs.x >> 8 & 0x00FF00FF | pairs.y & 0xFF00FF00;
    low[i] = (pairs.x & 0x00FF00FF | pairs.y << 8 & 0xFF00FF00) ^ 0x80808080;
  }
  high_digits[place] = high;
  low_digits[place] = low;
  precise float scale = largest * (1 / kLargestNumber), sum = scale * dot_digits(uvec4(kLowBits), high, low);
  facts[place] = vec2(scale, sum);
}

void stage_inputs(int first_unit) {
  [[dont_unroll]] for (int place = THREAD; place < tokens * kStagedHalves; place += kThreads) {
    const int first_quad = first_unit * kUnitQuads + 4 * (place % kStagedHalves);
    if (4 * first_quad < args.inputs.width) round_half(inputs_of(place / kStagedHalves), first_quad, place);
  }
}

void add_unit(int index, int unit_in_row, int staged) {
  const Unit unit = decode_unit(fetched[index], LANE, unit_in_row);
  const uvec4 first_codes = uvec4(unit.quads[0], unit.quads[1], unit.quads[2], unit.quads[3]);
  const uvec4 second_codes = uvec4(unit.quads[4], unit.quads[5], unit.quads[6], unit.quads[7]);
  [[unroll]] for (int token = 0; token < kTokens; ++token) {
    if (!has_token(token)) continue;
    const int at = token * kStagedUnits + staged;
    const vec2 dots = vec2(dot_digits(first_codes, high_digits[2 * at], low_digits[2 * at]),
                           dot_digits(second_codes, high_digits[2 * at + 1], low_digits[2 * at + 1]));
    const vec4 own = vec4(facts[2 * at], facts[2 * at + 1]);
    precise vec2 halves = fma(unit.slopes * own.xz, dots, unit.offsets * own.yw);
    precise float term = halves.x + halves.y;
    add_to_sum(index % kMatrices, token, term);
  }
}
