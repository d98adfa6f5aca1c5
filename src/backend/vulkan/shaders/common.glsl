// Memory is reached by address, so no kernel has descriptors. An address is two words, since some GPUs lack 64-bit
// integers, and nothing is stored in less than a word, since some lack that too.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require

#define Address uvec2
#include "arguments.h"

// As in formats/layout and backend/data_layout.h. kernel_arguments.h checks that they are.
const int kPanelRows = 16;
const int kUnitColumns = 32, kUnitQuads = 8;
const int kPagePositions = 64;
const int kMaxHeadSize = 256;
const int kIndexRingRows = 32;

layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Ints { int at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer WordPairs { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer WordQuads { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer FloatQuads { vec4 at[]; };
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Segments { SegmentAt first; };
layout(buffer_reference, buffer_reference_align = 4) buffer ExpertTiles { ExpertTile at[]; };

#define THREAD int(gl_LocalInvocationID.x)
#define GROUP ivec3(gl_WorkGroupID)

bool is_null(Address address) { return (address.x | address.y) == 0; }

Address plus(Address address, uint bytes) {
  uint carry;
  const uint low = uaddCarry(address.x, bytes, carry);
  return Address(low, address.y + carry);
}

Address row_address(RowsAt rows, int row) { return plus(rows.at, 4 * uint(row * rows.stride)); }
Floats row_of(RowsAt rows, int row) { return Floats(row_address(rows, row)); }
Floats row_from(RowsAt rows, int row, int column) { return Floats(plus(row_address(rows, row), 4 * column)); }

// For the kernels that give each thread one column. Unlike gl_GlobalInvocationID, it is right under any driver's
// handling of a dispatch with a base.
int own_column() { return GROUP.x * kColumnThreads + THREAD; }

int padded(int size) { return (size + kPanelRows - 1) / kPanelRows * kPanelRows; }

// The limit keeps the divisor within the range in which Vulkan promises an accurate quotient.
float sigmoid(float x) { return 1 / (1 + exp(x < -80 ? 80 : -x)); }
float silu(float x) { return x * sigmoid(x); }

vec4 unpack_bytes(uint word) {
  const int bits = int(word);
  return vec4(bitfieldExtract(bits, 0, 8), bitfieldExtract(bits, 8, 8), bitfieldExtract(bits, 16, 8), bits >> 24);
}

uint pack_bytes(vec4 whole_numbers) {
  const uvec4 bytes = uvec4(ivec4(whole_numbers)) & 255;
  return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

vec4 unpack_halves(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }

// Some GPUs convert by truncating, so the rounding to nearest comes first.
uvec2 pack_halves(vec4 values) {
  const uvec4 bits = floatBitsToUint(clamp(values, -65504, 65504));
  const vec4 rounded = uintBitsToFloat((bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFFE000);
  return uvec2(packHalf2x16(rounded.xy), packHalf2x16(rounded.zw));
}

// Cheaper, for values that are known to fit. A compiler may take a conversion there and back for nothing, so this is
// also the way to learn what a half leaves out.
vec4 nearest_halves(vec4 values) { return uintBitsToFloat((floatBitsToUint(values) + 0x1000) & 0xFFFFE000); }

uvec4 pack_exact_halves(vec4 first, vec4 second) {
  return uvec4(packHalf2x16(first.xy), packHalf2x16(first.zw), packHalf2x16(second.xy), packHalf2x16(second.zw));
}

float largest_magnitude(vec4 values) {
  const vec4 sizes = abs(values);
  return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
}

// `precise` forbids the compiler to reorder a sum, which it might do for one row of a tile and not for the next.
float add_products(vec4 first, vec4 second, float sum) {
  precise float result =
      fma(first.w, second.w, fma(first.z, second.z, fma(first.y, second.y, fma(first.x, second.x, sum))));
  return result;
}
