#version 460
// To 8 bits with a scale for each unit, and to a second digit for fine precision.

#include "common.glsl"
#include "rounding.glsl"

const int kPieces = kDigitPieces + (kIsFine ? kLowDigitPieces : 0);

void main() {
  if (!is_wanted()) return;
  FloatQuads inputs = FloatQuads(row_address(args.inputs, ROW));
  for (int unit = THREAD; unit < args.inputs.width / kUnitColumns; unit += kThreads) {
    WordQuads pieces = WordQuads(row_from(args.rounded, ROW, 4 * unit * kPieces));
    vec4 values[kUnitQuads];
    float largest = 0;
    [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad) {
      values[quad] = inputs.at[unit * kUnitQuads + quad];
      largest = max(largest, largest_magnitude(values[quad]));
    }
    const float inverse = largest > 1e-30 ? 127 / largest : 0;
    vec4 facts = vec4(largest / (kIsFine ? 127 * kLowDigitSteps : 127));
    [[unroll]] for (int side = 0; side < 2; ++side) {
      uvec4 high, low;
      vec4 sums = vec4(0);
      [[unroll]] for (int i = 0; i < 4; ++i) {
        const vec4 exact = values[4 * side + i] * inverse, whole = roundEven(exact);
        const vec4 rest = roundEven((exact - whole) * kLowDigitSteps);
        high[i] = pack_bytes(whole);
        low[i] = pack_bytes(rest);
        sums += kIsFine ? whole * kLowDigitSteps + rest : whole;
      }
      pieces.at[1 + side] = high;
      if (kIsFine) pieces.at[kDigitPieces + side] = low;
      facts[1 + side] = facts.x * (sums.x + sums.y + sums.z + sums.w);
    }
    facts.w = facts.y + facts.z;
    pieces.at[0] = floatBitsToUint(facts);
  }
}
