#version 460
// A prompt's product with a quantised matrix, on cooperative matrices: F16 factors and F32 sums. Subgroups share the
// tile in two columns of 32 rows.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#include "common.glsl"
#include "tile.glsl"

// Then each factor is the sum of two halves, and three products keep about 20 bits.
layout(constant_id = 7) const bool kIsFine = false;
// The device's shape: tokens, rows and columns.
layout(constant_id = 8) const int kM = 16;
layout(constant_id = 9) const int kN = 16;
layout(constant_id = 10) const int kK = 16;
layout(constant_id = 11) const int kSubgroupSize = 32;

#define Inputs coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Weights coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>

const int kSubgroups = 2 * kTileSize / kSubgroupSize;
const int kOwnRows = kTileSize / 2, kOwnTokens = kTileSize / (kSubgroups / 2);
const int kAcross = kOwnRows / kN, kDown = kOwnTokens / kM;
// In words of two halves. The spare ones keep successive rows out of each other's banks.
const int kStride = kUnitColumns / 2 + 4;
const int kLowStart = 2 * kTileSize * kStride;

// The weights' rows and then the tokens, by the thread that loads them. The low halves follow in the same order.
shared uint factors[kIsFine ? 2 * kLowStart : kLowStart];
shared float token_scales[kTileSize];
shared float results[kSubgroups * kM * kN];

// A power of two that brings the token's largest input just under 2^14. Activations can be too large for a half.
float input_factor() {
  float largest = 0;
  for (int quad = 0; quad < args.inputs.width / 4; ++quad)
    largest = max(largest, largest_magnitude(own_inputs.at[quad]));
  const int exponent = clamp(floatBitsToInt(largest) >> 23, 14, 254);
  token_scales[LOADED] = intBitsToFloat((exponent - 13) << 23);
  return intBitsToFloat((267 - exponent) << 23);
}

void stage(vec4 values[kUnitQuads]) {
  [[unroll]] for (int pair = 0; pair < 2 * kUnitQuads; ++pair) {
    const vec2 exact = pair % 2 == 0 ? values[pair / 2].xy : values[pair / 2].zw;
    // Rounded by hand, since some GPUs truncate, and a compiler may take a conversion there and back for nothing.
    const vec2 high = uintBitsToFloat((floatBitsToUint(exact) + 0x1000) & 0xFFFFE000);
    factors[THREAD * kStride + pair] = packHalf2x16(high);
    if (kIsFine) factors[kLowStart + THREAD * kStride + pair] = packHalf2x16(exact - high);
  }
}

void main() {
  if (!open_tile()) return;
  const int subgroup = int(gl_SubgroupID);
  const int first_row = subgroup % 2 * kOwnRows, first_token = subgroup / 2 * kOwnTokens;
  const float factor = LOADS_WEIGHTS ? 1 : input_factor();
  Sums sums[kDown * kAcross];
  [[unroll]] for (int i = 0; i < kDown * kAcross; ++i) sums[i] = Sums(0);

  for (int unit = 0; unit < count_units(); ++unit) {
    vec4 values[kUnitQuads];
    if (LOADS_WEIGHTS) {
      load_weights(own_panel, THREAD % kPanelRows, unit, values);
    } else {
      [[unroll]] for (int quad = 0; quad < kUnitQuads; ++quad)
        values[quad] = own_inputs.at[unit * kUnitQuads + quad] * factor;
    }
    stage(values);
    barrier();
    [[dont_unroll]] for (int word = 0; word < (first_token < tile_tokens ? kUnitColumns / 2 : 0); word += kK / 2) {
      [[dont_unroll]] for (int term = 0; term < (kIsFine ? 3 : 1); ++term) {
        const int weights_start = (term == 1 ? kLowStart : 0) + first_row * kStride + word;
        const int inputs_start = (term == 2 ? kLowStart : 0) + (kTileSize + first_token) * kStride + word;
        Weights weights[kAcross];
        [[unroll]] for (int j = 0; j < kAcross; ++j)
          coopMatLoad(weights[j], factors, weights_start + j * kN * kStride, kStride,
                      gl_CooperativeMatrixLayoutColumnMajor);
        [[unroll]] for (int i = 0; i < kDown; ++i) {
          Inputs inputs;
          coopMatLoad(inputs, factors, inputs_start + i * kM * kStride, kStride, gl_CooperativeMatrixLayoutRowMajor);
          [[unroll]] for (int j = 0; j < kAcross; ++j)
            sums[i * kAcross + j] = coopMatMulAdd(inputs, weights[j], sums[i * kAcross + j]);
        }
      }
    }
    barrier();
  }

  // Only shared memory shows which element a thread holds.
  [[unroll]] for (int i = 0; i < kDown * kAcross; ++i) {
    coopMatStore(sums[i], results, subgroup * kM * kN, kN, gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    [[dont_unroll]] for (int at = int(gl_SubgroupInvocationID); at < kM * kN; at += kSubgroupSize) {
      const int token = first_token + i / kAcross * kM + at / kN;
      const int row = first_row + i % kAcross * kN + at % kN;
      write_in_tile(token, row, results[subgroup * kM * kN + at] * token_scales[token]);
    }
    barrier();
  }
}
