// The delta rule, token by token. A workgroup keeps 16 columns of one head's state in registers for the whole segment.
// The grid is those tiles by value heads. The includer sets kStagedRows, and defines stage().

layout(local_size_x = kPanelRows * kStateLanes) in;

#include "delta_steps.glsl"

const int kKeyQuads = kPaddedKeySize / 4, kOwnQuads = kKeyQuads / kStateLanes;
#define HEAD GROUP.y
#define COLUMN (THREAD % kStateColumns)
#define LANE (THREAD / kStateColumns)

// Each staged row's query and then its key, its values in this tile, and its decay and beta.
shared vec4 staged_keys[kStagedRows * 2 * kKeyQuads];
shared float staged_values[kStagedRows][kStateColumns];
shared vec2 staged_gates[kStagedRows];
// Successive tokens use the two in turn, so one barrier for each is enough.
shared float recalled_parts[2][gl_WorkGroupSize.x];
shared float output_parts[kStagedRows][gl_WorkGroupSize.x];

vec4 state[kOwnQuads];

// Rows past the segment's end repeat its last.
void stage(int first_row, int key_head);

int key_at(int quad, int i) { return 4 * (quad * kStateLanes + LANE) + i; }

float state_times(int first_quad) {
  precise vec4 sums = vec4(0);
  [[unroll]] for (int quad = 0; quad < kOwnQuads; ++quad)
    sums = fma(state[quad], staged_keys[first_quad + quad * kStateLanes + LANE], sums);
  precise float sum = (sums.x + sums.y) + (sums.z + sums.w);
  return sum;
}

void advance(int staged) {
  const int query = 2 * staged * kKeyQuads, key = query + kKeyQuads;
  vec4 keys[kOwnQuads];
  [[unroll]] for (int quad = 0; quad < kOwnQuads; ++quad) keys[quad] = staged_keys[key + quad * kStateLanes + LANE];
  recalled_parts[staged & 1][THREAD] = state_times(key);
  barrier();
  precise float recalled = 0;
  [[unroll]] for (int lane = 0; lane < kStateLanes; ++lane)
    recalled += recalled_parts[staged & 1][lane * kStateColumns + COLUMN];
  const vec2 gates = staged_gates[staged];
  precise float delta = (staged_values[staged][COLUMN] - recalled * gates.x) * gates.y;
  [[unroll]] for (int quad = 0; quad < kOwnQuads; ++quad) {
    precise vec4 updated = fma(keys[quad], vec4(delta), state[quad] * gates.x);
    state[quad] = updated;
  }
  output_parts[staged][THREAD] = state_times(query);
}

void write_outputs(int first_row, int rows) {
  const int staged = LANE, column = GROUP.x * kStateColumns + COLUMN;
  if (staged >= rows || column >= kValueSize) return;
  precise float sum = 0;
  [[unroll]] for (int lane = 0; lane < kStateLanes; ++lane) sum += output_parts[staged][lane * kStateColumns + COLUMN];
  row_of(args.outputs, first_row + staged).at[HEAD * kValueSize + column] = sum;
}

void main() {
  const SegmentAt segment = Segments(args.history.segment).first;
  const int key_head = args.has_tiled_heads != 0 ? HEAD % args.key_heads : HEAD / (args.value_heads / args.key_heads);
  const int tile = HEAD * (kPaddedValueSize / kStateColumns) + GROUP.x;
  Floats stored = Floats(plus(segment.recurrent, args.state_offset + 4 * (tile * kKeySize * kStateColumns + COLUMN)));
  [[unroll]] for (int quad = 0; quad < kOwnQuads; ++quad) {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const float value = stored.at[min(key_at(quad, i), kKeySize - 1) * kStateColumns];
      state[quad][i] = kKeySize == kPaddedKeySize || key_at(quad, i) < kKeySize ? value : 0;
    }
  }
  [[dont_unroll]] for (int first = 0; first < args.rows; first += kStagedRows) {
    const int rows = min(kStagedRows, args.rows - first);
    stage(first, key_head);
    barrier();
    [[dont_unroll]] for (int staged = 0; staged < rows; ++staged) {
      advance(staged);
      // Draft tokens go on in the registers alone.
      if (first + staged + 1 != args.rows - segment.draft_tokens) continue;
      [[unroll]] for (int quad = 0; quad < kOwnQuads; ++quad) {
        [[unroll]] for (int i = 0; i < 4; ++i) {
          if (key_at(quad, i) < kKeySize) stored.at[key_at(quad, i) * kStateColumns] = state[quad][i];
        }
      }
    }
    barrier();
    write_outputs(first, rows);
  }
}
