// Reads one row's 32 columns, a unit, from a panel of any type. docs/format.md has the layout. The 16 threads that have
// a panel's rows read each line together.

// What differs by type is fixed when a pipeline is made, but for the sizes that only move addresses.
layout(constant_id = 0) const int kScheme = 0;
layout(constant_id = 1) const int kBits = 4;       // 0 for plain floats.
layout(constant_id = 2) const int kFloatType = 0;  // Of those.
layout(constant_id = 3) const bool kHasTwoGroups = false;
layout(constant_id = 4) const int kExtraBits = 0;
layout(constant_id = 5) const int kFactorBits = 0;
layout(constant_id = 6) const int kIndexBits = 8;

// Scheme and FloatType, of formats/layout/matrix.h.
const int kAffine = 0, kSymmetric = 1, kNonlinear = 2, kE2m1 = 3, kSubscaled = 4, kSubscaledAffine = 5, kQ3K = 6,
          kQ4K = 7, kQ5K = 8, kIq4Xs = 9, kMxfp4 = 10, kNvfp4 = 11, kIq1S = 12, kIq1M = 13, kIq2Xxs = 14, kIq2Xs = 15,
          kIq2S = 16, kIq3Xxs = 17, kIq3S = 18;
const int kF32 = 0, kF16 = 1;

const int kUnitColumns = 32, kUnitQuads = 8;
const uint kLowBits = 0x01010101;
const bool kHasCodebook = kScheme >= kIq1S;
const bool kHasTable = (1 << kScheme & (1 << kNonlinear | 1 << kE2m1 | 1 << kIq4Xs | 1 << kMxfp4 | 1 << kNvfp4)) != 0;
const bool kSignsAreEven = (1 << kScheme & (1 << kIq2Xxs | 1 << kIq2Xs | 1 << kIq3Xxs)) != 0;

// A weight is slope * byte + offset, with a slope and an offset for each 16 columns.
struct Unit {
  uint quads[kUnitQuads];  // Signed bytes.
  vec2 slopes;
  vec2 offsets;
};

uint field(uint word, int first_bit, int bits) { return word >> first_bit & ((1u << bits) - 1); }

// `index` counts the block's scales and biases.
float load_scale(Words block, int index, int lane) {
  const int item = index * kPanelRows + lane;
  const uint word = block.at[args.scale_type == kF32 ? item : item / 2];
  const uint bits = field(word, 16 * (lane % 2), 16);
  // A GPU may take a subnormal half for zero, and GGUF's scales are often that small.
  const float small = float(bits & 0x3FF) * ((bits & 0x8000) != 0 ? -1.0 : 1.0) / (1 << 24);
  const float from_half = (bits & 0x7C00) == 0 ? small : unpackHalf2x16(bits).x;
  return args.scale_type == kF16 ? from_half : uintBitsToFloat(args.scale_type == kF32 ? word : bits << 16);
}

// Of the strips of one byte for each row, which follow a block's floats.
uint load_strip(Words block, int strip, int lane) {
  return field(block.at[(args.floats_bytes + strip * kPanelRows + lane) / 4], 8 * (lane % 4), 8);
}

uint load_extras(Words block, int unit, int lane) {
  const int kWholeBits = kExtraBits / 8 * 8;
  uint extras = 0;
  [[unroll]] for (int bit = 0; bit < kWholeBits; bit += 8) extras |= load_strip(block, bit + unit, lane) << bit;
  if ((kExtraBits & 4) != 0)
    extras |= field(load_strip(block, kWholeBits + unit / 2, lane), unit % 2 * 4, 4) << kWholeBits;
  if ((kExtraBits & 2) != 0)
    extras |= field(load_strip(block, kExtraBits - 2 + unit / 4, lane), unit % 4 * 2, 2) << (kExtraBits - 2);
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

Unit load_unit(Address panel, int lane, int unit_in_row) {
  Words block = Words(plus(panel, (unit_in_row >> args.block_units_shift) * args.block_bytes));
  const int unit = unit_in_row & ((1 << args.block_units_shift) - 1);
  uint lines[8] = uint[](0, 0, 0, 0, 0, 0, 0, 0);
  [[unroll]] for (int line = 0; line < kBits; ++line)
    lines[line] = block.at[args.header_bytes / 4 + (unit * kBits + line) * kPanelRows + lane];

  uint extras = load_extras(block, unit, lane), signs = lines[(kBits + 7) % 8];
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

  result.slopes = vec2(kScheme == kMxfp4 ? 1 : load_scale(block, 0, lane));
  result.offsets = vec2(0);
  if (kScheme == kAffine) result.offsets = load_scale(block, 1, lane) + (kBits == 8 ? 128 * result.slopes : vec2(0));
  if (kScheme == kE2m1 && kHasTwoGroups) result.slopes.y = load_scale(block, 1, lane);
  if (kScheme == kSubscaled || kScheme == kSubscaledAffine) {
    const ivec2 subscales = ivec2(load_strip(block, 2 * unit, lane), load_strip(block, 2 * unit + 1, lane));
    result.slopes *= vec2(kScheme == kSubscaled ? subscales << 24 >> 24 : subscales & 15);
    if (kScheme == kSubscaledAffine) result.offsets = -load_scale(block, 1, lane) * vec2(subscales >> 4);
  }
  if (kScheme >= kQ3K)
    result.slopes *= args.multiplier * vec2(group_factor(extras, 0), group_factor(extras, kHasTwoGroups ? 1 : 0));
  if (kScheme == kQ4K || kScheme == kQ5K)
    result.offsets = vec2(-load_scale(block, 1, lane) * float(field(extras, kFactorBits, kFactorBits)));
  if ((kScheme == kSymmetric || kScheme == kSubscaled || kScheme == kQ3K) && kBits < 8)
    result.offsets = -result.slopes * float((1 << kBits) / 2);
  return result;
}

// Columns past the end of a float matrix repeat its last line. load_inputs() gives them zeros to meet.
void load_weights(Address panel, int lane, int unit, out vec4 weights[kUnitQuads]) {
  if (kBits != 0) {
    const Unit loaded = load_unit(panel, lane, unit);
    [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad)
      weights[quad] =
          fma(unpack_bytes(loaded.quads[quad]), vec4(loaded.slopes[quad / 4]), vec4(loaded.offsets[quad / 4]));
    return;
  }
  const int kQuadLines = kFloatType == kF32 ? 4 : 2;
  const int last_line = (args.inputs.width - 1) * kQuadLines / 4;
  [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad) {
    uvec4 words = uvec4(0);
    [[unroll]] for (int i = 0; i < kQuadLines; ++i)
      words[i] = Words(panel).at[min((unit * kUnitQuads + quad) * kQuadLines + i, last_line) * kPanelRows + lane];
    weights[quad] = kFloatType == kF32   ? uintBitsToFloat(words)
                    : kFloatType == kF16 ? unpack_halves(words.xy)
                                         : uintBitsToFloat(words.xxyy << uvec4(16, 0, 16, 0) & 0xFFFF0000);
  }
}
