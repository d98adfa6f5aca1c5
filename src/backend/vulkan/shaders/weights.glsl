// Reads one row's 32 columns, a unit, from a panel of any type. docs/format.md has the layout. The 16 threads that have
// a panel's rows read each line together.

// What differs by type is fixed when a pipeline is made, but for the sizes that only move addresses.
layout(constant_id = 0) const int kScheme = 0;
layout(constant_id = 1) const int kBits = 4;       // 0 for plain floats.
layout(constant_id = 2) const int kFloatType = 0;  // Of those, or of the scales.
layout(constant_id = 3) const bool kHasTwoGroups = false;
layout(constant_id = 4) const int kExtraBits = 0;
layout(constant_id = 5) const int kFactorBits = 0;
layout(constant_id = 6) const int kIndexBits = 8;
layout(constant_id = 12) const bool kHasWholeUnits = true;  // Only a float matrix may end within one.

// Scheme and FloatType, of formats/layout/matrix.h.
const int kAffine = 0, kSymmetric = 1, kNonlinear = 2, kE2m1 = 3, kSubscaled = 4, kSubscaledAffine = 5, kQ3K = 6,
          kQ4K = 7, kQ5K = 8, kIq4Xs = 9, kMxfp4 = 10, kNvfp4 = 11, kIq1S = 12, kIq1M = 13, kIq2Xxs = 14, kIq2Xs = 15,
          kIq2S = 16, kIq3Xxs = 17, kIq3S = 18;
const int kF32 = 0, kF16 = 1;

const uint kLowBits = 0x01010101;
const bool kHasCodebook = kScheme >= kIq1S;
const bool kHasTable = (1 << kScheme & (1 << kNonlinear | 1 << kE2m1 | 1 << kIq4Xs | 1 << kMxfp4 | 1 << kNvfp4)) != 0;
const bool kSignsAreEven = (1 << kScheme & (1 << kIq2Xxs | 1 << kIq2Xs | 1 << kIq3Xxs)) != 0;

// A unit as it lies in memory. Kernels fetch several before they decode one, so that the loads overlap.
struct StoredUnit {
  uint lines[8];
  uint floats[2];  // The words with the block's scale and its second float.
  uint strips[4];  // The words with the unit's bytes of the strips, which follow those.
};

// A weight is slope * byte + offset, with a slope and an offset for each 16 columns.
struct Unit {
  uint quads[kUnitQuads];  // Signed bytes.
  vec2 slopes;
  vec2 offsets;
};

const bool kHasSubscales = (1 << kScheme & (1 << kSubscaled | 1 << kSubscaledAffine)) != 0;
const int kWholeStrips = kExtraBits / 8, kNibbleStrips = kExtraBits / 4 % 2;
const int kStrips = kHasSubscales ? 2 : kWholeStrips + kNibbleStrips + kExtraBits / 2 % 2;
const int kWithTwoFloats = 1 << kAffine | 1 << kSubscaledAffine | 1 << kQ4K | 1 << kQ5K | int(kHasTwoGroups) << kE2m1;
const int kFloats = int(kScheme != kMxfp4) + (kWithTwoFloats >> kScheme & 1);

uint field(uint word, int first_bit, int bits) { return word >> first_bit & ((1u << bits) - 1); }

int unit_in_block(int unit_in_row) { return unit_in_row & ((1 << args.block_units_shift) - 1); }

// Where in its block a unit finds the strip of this number.
int strip_place(int strip, int unit) {
  if (kHasSubscales) return 2 * unit + strip;
  if (strip < kWholeStrips) return 8 * strip + unit;
  return strip < kWholeStrips + kNibbleStrips ? 8 * kWholeStrips + unit / 2 : kExtraBits - 2 + unit / 4;
}

// `later_units` are whole blocks. Calls that differ only in them and the panel share most of their arithmetic.
StoredUnit fetch_unit(Address panel, int lane, int unit_in_row, int later_units) {
  const int unit = unit_in_block(unit_in_row);
  const int later_bytes = (later_units >> args.block_units_shift) * args.block_bytes;
  const Address block = plus(panel, (unit_in_row >> args.block_units_shift) * args.block_bytes + later_bytes);
  StoredUnit stored = StoredUnit(uint[](0, 0, 0, 0, 0, 0, 0, 0), uint[](0, 0), uint[](0, 0, 0, 0));
  Words lines = Words(plus(block, args.header_bytes + 4 * (unit * kBits * kPanelRows + lane)));
  [[unroll]] for (int line = 0; line < kBits; ++line) stored.lines[line] = lines.at[line * kPanelRows];
  [[unroll]] for (int i = 0; i < kFloats; ++i)
    stored.floats[i] = Words(block).at[(i * kPanelRows + lane) >> int(kFloatType != kF32)];
  [[unroll]] for (int i = 0; i < kStrips; ++i)
    stored.strips[i] = Words(block).at[(args.floats_bytes + strip_place(i, unit) * kPanelRows + lane) / 4];
  return stored;
}

float scale_in(uint word, int lane) {
  const uint bits = field(word, 16 * (lane % 2), 16);
  // A GPU may take a subnormal half for zero, and GGUF's scales are often that small.
  const float small = float(bits & 0x3FF) * ((bits & 0x8000) != 0 ? -1.0 : 1.0) / (1 << 24);
  const float from_half = (bits & 0x7C00) == 0 ? small : unpackHalf2x16(bits).x;
  return kFloatType == kF16 ? from_half : uintBitsToFloat(kFloatType == kF32 ? word : bits << 16);
}

uint byte_in(uint word, int lane) { return field(word, 8 * (lane % 4), 8); }

uint extras_in(uint strips[4], int unit, int lane) {
  uint extras = 0;
  [[unroll]] for (int i = 0; i < kWholeStrips; ++i) extras |= byte_in(strips[i], lane) << 8 * i;
  if ((kExtraBits & 4) != 0)
    extras |= field(byte_in(strips[kWholeStrips % 4], lane), unit % 2 * 4, 4) << 8 * kWholeStrips;
  if ((kExtraBits & 2) != 0)
    extras |= field(byte_in(strips[(kStrips + 3) % 4], lane), unit % 4 * 2, 2) << (kExtraBits - 2);
  return extras;
}

// What a superblock's scale is multiplied by for one group.
float group_factor(uint extras, int group) {
  const uint bits = field(extras, group * kFactorBits, kFactorBits);
  if (kHasCodebook) return float(2 * bits + 1);
  if (kScheme == kMxfp4) return uintBitsToFloat(bits < 2 ? (bits + 1) << 21 : (bits - 1) << 23);
  if (kScheme == kNvfp4) return float(bits < 8 ? bits : ((bits & 7) + 8) << ((bits - 8) >> 3 & 15));
  return kScheme == kQ4K || kScheme == kQ5K ? float(bits) : float(bits) - 32;
}

uint quad_of_planes(uint lines[8], int quad) {
  const int kLow = kBits == 8 ? 8 : kBits >= 4 ? 4 : 2, kHigh = kBits > kLow ? kBits - kLow : 0;
  uint codes = lines[quad * kLow / 8] >> (quad * kLow % 8) & kLowBits * ((1u << kLow) - 1);
  if (kHigh > 0)
    codes |= (lines[(kLow + quad * kHigh / 8) % 8] >> (quad * kHigh % 8) & kLowBits * ((1u << kHigh) - 1)) << kLow;
  if (kBits == 8) return codes ^ 0x80808080;
  if (!kHasTable) return codes;
  // The table has the values of every pair of codes.
  const uint pairs = codes | codes >> 4;
  return Words(args.codebook).at[pairs & 255] | Words(args.codebook).at[pairs >> 16 & 255] << 16;
}

// The codebook has each entry as bytes. IQ1's is there twice, the second time shifted down.
uint quad_of_codebook(uint lines[8], uint extras, uint signs, int quad) {
  const int kEntryQuads = kBits == 3 ? 1 : 2, kHighBits = kIndexBits - 8;
  const int entry = quad / kEntryQuads;
  uint index = field(lines[entry / 4], 8 * (entry / 2 % 2 + entry % 2 * 2), 8) |
               field(extras, (kHasTwoGroups ? 2 : 1) * kFactorBits + entry * kHighBits, kHighBits) << 8;
  if (kBits == 1) index |= field(extras, kScheme == kIq1S ? 15 : 18 + entry, 1) << kIndexBits;
  const uint bytes = Words(args.codebook).at[index * kEntryQuads + quad % kEntryQuads];
  if (kBits == 1) return bytes;
  const uint negative = signs >> (quad % 2 * 4 + quad / 2) & kLowBits;
  return (bytes ^ negative * 255) + negative;  // No magnitude is zero, so nothing carries into the next byte.
}

Unit decode_unit(StoredUnit stored, int lane, int unit_in_row) {
  const uint lines[8] = stored.lines;
  uint extras = extras_in(stored.strips, unit_in_block(unit_in_row), lane), signs = lines[(kBits + 7) % 8];
  if (kSignsAreEven) {
    extras |= signs >> 28 << kExtraBits;
    signs &= 0x0FFFFFFF;
    uint parity = signs ^ signs << 16;
    parity ^= parity << 8;
    signs |= (parity ^ parity << 4) & 0xF0000000;
  }
  Unit result;
  [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad)
    result.quads[quad] = kHasCodebook ? quad_of_codebook(lines, extras, signs, quad) : quad_of_planes(lines, quad);

  const float second_float = scale_in(stored.floats[1], lane);
  result.slopes = vec2(kScheme == kMxfp4 ? 1 : scale_in(stored.floats[0], lane));
  result.offsets = vec2(0);
  if (kScheme == kAffine) result.offsets = second_float + (kBits == 8 ? 128 * result.slopes : vec2(0));
  if (kScheme == kE2m1 && kHasTwoGroups) result.slopes.y = second_float;
  if (kHasSubscales) {
    const ivec2 subscales = ivec2(byte_in(stored.strips[0], lane), byte_in(stored.strips[1], lane));
    result.slopes *= vec2(kScheme == kSubscaled ? subscales << 24 >> 24 : subscales & 15);
    if (kScheme == kSubscaledAffine) result.offsets = -second_float * vec2(subscales >> 4);
  }
  if (kScheme >= kQ3K)
    result.slopes *= args.multiplier * vec2(group_factor(extras, 0), group_factor(extras, kHasTwoGroups ? 1 : 0));
  if (kScheme == kQ4K || kScheme == kQ5K)
    result.offsets = vec2(-second_float * float(field(extras, kFactorBits, kFactorBits)));
  if ((kScheme == kSymmetric || kScheme == kSubscaled || kScheme == kQ3K) && kBits < 8)
    result.offsets = -result.slopes * float((1 << kBits) / 2);
  return result;
}

vec4 weights_of(Unit unit, int quad) {
  return fma(unpack_bytes(unit.quads[quad]), vec4(unit.slopes[quad / 4]), vec4(unit.offsets[quad / 4]));
}

// Four columns of a float matrix, counted from a quad that it has. Those past its end repeat its last line, and
// load_inputs() gives them zeros to meet.
vec4 load_floats(Address panel, int lane, int first_quad, int quad) {
  const int kQuadLines = kFloatType == kF32 ? 4 : 2;
  const int first_line = first_quad * kQuadLines, last_line = (args.inputs.width - 1) * kQuadLines / 4;
  Words lines = Words(plus(panel, 4 * (first_line * kPanelRows + lane)));
  uvec4 words = uvec4(0);
  [[unroll]] for (int i = 0; i < kQuadLines; ++i) {
    const int line = quad * kQuadLines + i;
    words[i] = lines.at[(kHasWholeUnits ? line : min(line, last_line - first_line)) * kPanelRows];
  }
  return kFloatType == kF32   ? uintBitsToFloat(words)
         : kFloatType == kF16 ? unpack_halves(words.xy)
                              : uintBitsToFloat(words.xxyy << uvec4(16, 0, 16, 0) & 0xFFFF0000);
}
