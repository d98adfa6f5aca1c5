#version 460
// A prompt's product with a quantised matrix, in 8-bit integer dots. A step is two units.

#include "dots.glsl"
#include "common.glsl"
#include "thread_tile.glsl"

layout(constant_id = 7) const bool kIsFine = false;  // Then an input has a second digit.

const int kPieces = kDigitPieces + (kIsFine ? kLowDigitPieces : 0);
#define LOADED_UNIT (THREAD / kRows)

// All by the unit of the step.
shared uvec4 codes[2][2][kRows];  // By halves of a unit.
shared vec4 lines[2][kRows];      // A row's slopes and offsets.
shared uvec4 inputs[2 * kPieces][kTileTokens];

StoredUnit next_unit;
uvec4 next_inputs[kPieces];

int within_row(int unit) { return min(unit, count_units() - 1); }

void fetch(int first_unit) {
  next_unit = fetch_unit(own_panel, LANE, within_row(first_unit + LOADED_UNIT), 0);
  [[unroll]] for (int i = 0; i < kPieces; ++i)
    next_inputs[i] = WordQuads(own_inputs).at[within_row(first_unit + LOADED_HALF) * kPieces + i];
}

void stage(int first_unit) {
  const Unit unit = decode_unit(next_unit, LANE, within_row(first_unit + LOADED_UNIT));
  codes[LOADED_UNIT][0][LOADED_PLACE] = uvec4(unit.quads[0], unit.quads[1], unit.quads[2], unit.quads[3]);
  codes[LOADED_UNIT][1][LOADED_PLACE] = uvec4(unit.quads[4], unit.quads[5], unit.quads[6], unit.quads[7]);
  lines[LOADED_UNIT][LOADED_PLACE] = vec4(unit.slopes, unit.offsets);
  [[unroll]] for (int i = 0; i < kPieces; ++i) inputs[LOADED_HALF * kPieces + i][LOADED_TOKEN] = next_inputs[i];
}

// Of `count` halves of a unit.
float dot_digits(uvec4 bytes[2], uvec4 digits[kPieces], int first, int count) {
  int sum = 0;
  [[unroll]] for (int side = first; side < first + count; ++side) sum = add_dots(bytes[side], digits[1 + side], sum);
  if (!kIsFine) return float(sum);
  sum *= kLowDigitSteps;
  [[unroll]] for (int side = first; side < first + count; ++side)
    sum = add_dots(bytes[side], digits[kPieces - 2 + side], sum);
  return float(sum);
}

void multiply_unit(int unit) {
  uvec4 own_codes[kOwnRows][2];
  vec4 own_lines[kOwnRows];
  [[unroll]] for (int row = 0; row < kOwnRows; ++row) {
    own_codes[row] = uvec4[](codes[unit][0][place_of_own_row(row)], codes[unit][1][place_of_own_row(row)]);
    own_lines[row] = lines[unit][place_of_own_row(row)];
  }
  [[unroll]] for (int token = 0; token < kOwnTokens; ++token) {
    uvec4 digits[kPieces];
    [[unroll]] for (int i = 0; i < kPieces; ++i) digits[i] = inputs[unit * kPieces + i][FIRST_TOKEN + token];
    const vec4 facts = uintBitsToFloat(digits[0]);
    [[unroll]] for (int row = 0; row < kOwnRows; ++row) {
      const vec4 line = own_lines[row];
      precise float sum = sums[token][row];
      if (kHasTwoGroups) {
        const float first = dot_digits(own_codes[row], digits, 0, 1), second = dot_digits(own_codes[row], digits, 1, 1);
        sum = fma(line.z, facts.y, fma(line.w, facts.z, fma(fma(line.x, first, line.y * second), facts.x, sum)));
      } else {
        sum = fma(line.z, facts.w, fma(line.x * dot_digits(own_codes[row], digits, 0, 2), facts.x, sum));
      }
      sums[token][row] = sum;
    }
  }
}

void main() {
  if (!open_tile()) return;
  clear_sums();
  fetch(0);
  for (int first = 0; first < count_units(); first += 2) {
    stage(first);
    barrier();
    fetch(first + 2);
    const int units = FIRST_TOKEN < tile_tokens ? min(2, count_units() - first) : 0;
    [[dont_unroll]] for (int unit = 0; unit < units; ++unit) multiply_unit(unit);
    barrier();
  }
  write_sums();
}
