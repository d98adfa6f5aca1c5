#version 460
// To F16, and to a second half for fine precision. Activations can be too large for a half, so a power of two first
// brings the row's largest just under 2^14.

#include "common.glsl"
#include "rounding.glsl"

const int kPieces = kHalfPieces + (kIsFine ? kLowHalfPieces : 0);
shared int largest_bits;

void main() {
  if (!is_wanted()) return;
  FloatQuads inputs = FloatQuads(row_address(args.inputs, ROW));
  WordQuads pieces = WordQuads(row_address(args.rounded, ROW));
  const int octets = args.inputs.width / 8;
  if (THREAD == 0) largest_bits = 0;
  barrier();
  float largest = 0;
  for (int i = THREAD; i < octets; i += kThreads)
    largest = max(largest, max(largest_magnitude(inputs.at[2 * i]), largest_magnitude(inputs.at[2 * i + 1])));
  atomicMax(largest_bits, floatBitsToInt(largest));
  barrier();
  const int exponent = clamp(largest_bits >> 23, 14, 254);
  const float factor = intBitsToFloat((267 - exponent) << 23);
  if (THREAD == 0) pieces.at[octets / kHalfPieces * kPieces] = uvec4((exponent - 13) << 23);
  for (int i = THREAD; i < octets; i += kThreads) {
    const vec4 first = inputs.at[2 * i] * factor, second = inputs.at[2 * i + 1] * factor;
    const vec4 high_first = nearest_halves(first), high_second = nearest_halves(second);
    const int place = i / kHalfPieces * kPieces + i % kHalfPieces;
    pieces.at[place] = pack_exact_halves(high_first, high_second);
    if (kIsFine) pieces.at[place + kHalfPieces] = pack_exact_halves(first - high_first, second - high_second);
  }
}
