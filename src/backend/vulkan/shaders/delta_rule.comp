#version 460
// The delta rule, token by token. A workgroup keeps 16 columns of one head's state in registers for the whole segment.
// The grid is those tiles by value heads.

#include "common.glsl"

layout(local_size_x = kPanelRows * kStateLanes) in;
layout(push_constant) uniform Push { DeltaRuleArguments args; };

#include "delta_steps.glsl"

layout(constant_id = 0) const int kOwnQuads = 4;  // Of keys.

// Successive tokens use them in turn, so one barrier for each is enough.
shared float recalled_parts[2][gl_WorkGroupSize.x];
shared float output_parts[2][gl_WorkGroupSize.x];

const int kStateColumns = kPanelRows;
#define COLUMN (THREAD % kStateColumns)
#define LANE (THREAD / kStateColumns)

int key_at(int quad, int i) { return 4 * (quad * kStateLanes + LANE) + i; }

void write_output(int row) {
  const int column = GROUP.x * kStateColumns + COLUMN;
  if (LANE != 0 || column >= args.heads.value_size) return;
  precise float sum = 0;
  for (int lane = 0; lane < kStateLanes; ++lane) sum += output_parts[row & 1][lane * kStateColumns + COLUMN];
  row_of(args.outputs, row).at[GROUP.y * args.heads.value_size + column] = sum;
}

void main() {
  const DeltaHeads heads = args.heads;
  const SegmentAt segment = Segments(args.segment).first;
  const int head = GROUP.y;
  const int key_head =
      args.has_tiled_heads != 0 ? head % heads.key_heads : head / (heads.value_heads / heads.key_heads);
  const int tile = head * (heads.padded_value_size / kStateColumns) + GROUP.x;
  Floats stored =
      Floats(plus(segment.recurrent, args.state_offset + 4 * (tile * heads.key_size * kStateColumns + COLUMN)));

  vec4 state[kOwnQuads];
  [[unroll]] for (int quad = 0; quad < kOwnQuads; ++quad) {
    [[unroll]] for (int i = 0; i < 4; ++i)
      state[quad][i] = key_at(quad, i) < heads.key_size ? stored.at[key_at(quad, i) * kStateColumns] : 0;
  }
  [[dont_unroll]] for (int row = 0; row < args.rows; ++row) {
    Floats step = row_of(args.steps, row);
    FloatQuads queries = FloatQuads(row_from(args.steps, row, key_column(key_head)));
    FloatQuads keys = FloatQuads(row_from(args.steps, row, key_column(heads.key_heads + key_head)));
    vec4 own_keys[kOwnQuads];
    float part = 0;
    [[unroll]] for (int quad = 0; quad < kOwnQuads; ++quad) {
      own_keys[quad] = keys.at[quad * kStateLanes + LANE];
      part = add_products(state[quad], own_keys[quad], part);
    }
    recalled_parts[row & 1][THREAD] = part;
    barrier();
    if (row > 0) write_output(row - 1);

    precise float recalled = 0;
    for (int lane = 0; lane < kStateLanes; ++lane) recalled += recalled_parts[row & 1][lane * kStateColumns + COLUMN];
    const float decay = step.at[decay_column(head)], beta = step.at[decay_column(head) + 1];
    precise float delta = (step.at[value_column(head) + GROUP.x * kStateColumns + COLUMN] - recalled * decay) * beta;
    part = 0;
    [[unroll]] for (int quad = 0; quad < kOwnQuads; ++quad) {
      precise vec4 updated = fma(own_keys[quad], vec4(delta), state[quad] * decay);
      state[quad] = updated;
      part = add_products(updated, queries.at[quad * kStateLanes + LANE], part);
    }
    output_parts[row & 1][THREAD] = part;

    // Draft tokens go on in the registers alone.
    if (row + 1 != args.rows - segment.draft_tokens) continue;
    [[unroll]] for (int quad = 0; quad < kOwnQuads; ++quad) {
      [[unroll]] for (int i = 0; i < 4; ++i) {
        if (key_at(quad, i) < heads.key_size) stored.at[key_at(quad, i) * kStateColumns] = state[quad][i];
      }
    }
  }
  barrier();
  write_output(args.rows - 1);
}
