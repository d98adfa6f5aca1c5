#include "backend/cuda/device.cuh"

namespace sluice::cuda {
namespace {

constexpr int kLaneValues = kMaxHeadSize / kWarp;
constexpr int kColumnLanes = 8;  // Lanes that share one column of the state.
constexpr int kRuleThreads = kColumnLanes * kStateColumns;
constexpr int kStretchTokens = 16;

// A row of scratch: the queries and the keys, zero-padded to a size that has a kernel; the values, padded to
// whole tiles; then each value head's decay and beta.
struct Convolved {
  int key_size;
  int value_size;
  int keys;
  int values;
  int gates;
  int width;

  __host__ __device__ explicit Convolved(const DeltaNetShape& shape)
      : key_size(shape.key_size <= 128 ? 128 : 256),
        value_size((shape.value_size + kStateColumns - 1) / kStateColumns * kStateColumns),
        keys(shape.key_heads * key_size),
        values(2 * keys),
        gates(values + shape.value_heads * value_size),
        width(gates + 2 * shape.value_heads) {}
};

// The convolution's input at `row` of a segment; rows before its first are in the history.
__device__ inline float* conv_input(const DeltaNet& net, const Segment& segment, const Rows& projected, int row) {
  if (row >= 0) return row_of(projected, segment.first_row + row);
  return reinterpret_cast<float*>(segment.recurrent + net.history_offset) +
         (net.shape.conv_taps - 1 + row) * net.shape.channels;
}

// A block for each row (x) and head of q, k or v (y), a thread for each channel.
__global__ void convolve_kernel(const DeltaNet net, const Segments segments, const Rows projected, const Rows scratch) {
  const DeltaNetShape& shape = net.shape;
  const Convolved layout(shape);
  const int i = threadIdx.x;
  const int value_head = static_cast<int>(blockIdx.y) - 2 * shape.key_heads;
  const bool is_value = value_head >= 0;
  const int channel = i + (is_value ? 2 * shape.key_heads * shape.key_size + value_head * shape.value_size
                                    : blockIdx.y * shape.key_size);
  const int taps = i < (is_value ? shape.value_size : shape.key_size) ? shape.conv_taps : 0;
  float weights[kMaxConvTaps];
#pragma unroll
  for (int tap = 0; tap < kMaxConvTaps; ++tap) weights[tap] = tap < taps ? net.conv[tap * shape.channels + channel] : 0;
  const float dt_bias = is_value ? net.dt_bias[value_head] : 0;
  const float decay_rate = is_value ? net.decay_rate[value_head] : 0;
  await_inputs();

  const Segment segment = segment_of(segments, blockIdx.x);
  const int oldest = static_cast<int>(blockIdx.x) - segment.first_row - (shape.conv_taps - 1);
  float sum = 0;
#pragma unroll
  for (int tap = 0; tap < kMaxConvTaps; ++tap) {
    sum = fmaf(tap < taps ? conv_input(net, segment, projected, oldest + tap)[channel] : 0, weights[tap], sum);
  }
  const float value = silu(sum);
  float* out = row_of(scratch, blockIdx.x);
  if (!is_value) {
    const float length = blockIdx.y < shape.key_heads ? rsqrtf(static_cast<float>(shape.key_size)) : 1;
    const float factor = length * rsqrtf(block_sum(value * value) + 1e-6F);
    if (i < layout.key_size) out[blockIdx.y * layout.key_size + i] = value * factor;
    return;
  }
  if (i < layout.value_size) out[layout.values + value_head * layout.value_size + i] = value;
  if (i != 0) return;
  const float* row = row_of(projected, blockIdx.x);
  const float a = row[net.a_start + value_head] + dt_bias;
  out[layout.gates + 2 * value_head] = expf(decay_rate * (a > 20 ? a : log1pf(expf(a))));
  out[layout.gates + 2 * value_head + 1] = sigmoid(row[net.b_start + value_head]);
}

// A block for each tile of a head's state (x) and each segment (y). The tile stays in registers for all rows.
template <int kKeySize>
__global__ void __launch_bounds__(kRuleThreads)
    rule_kernel(const DeltaNet net, const Segments segments, const Rows scratch, const Rows out) {
  constexpr int kQuads = kKeySize / 4;
  constexpr int kLaneQuads = kQuads / kColumnLanes;
  __shared__ float4 queries[kStretchTokens][kQuads];
  __shared__ float4 keys[kStretchTokens][kQuads];
  __shared__ __align__(8) float values[kStretchTokens][kStateColumns];
  __shared__ float2 gates[kStretchTokens];
  const DeltaNetShape& shape = net.shape;
  const Convolved layout(shape);
  const int head = blockIdx.x / net.state_tiles;
  const int key_head = shape.tiled_heads ? head % shape.key_heads : head / (shape.value_heads / shape.key_heads);
  const int first_column = blockIdx.x % net.state_tiles * kStateColumns;
  const int column = threadIdx.x / kColumnLanes;
  const int part = threadIdx.x % kColumnLanes;
  const auto key_index = [&](int i) { return (i / 4 * kColumnLanes + part) * 4 + i % 4; };
  await_inputs();

  const Segment segment = segments.items[blockIdx.y];
  float* stored = reinterpret_cast<float*>(segment.recurrent + net.state_offset) +
                  static_cast<size_t>(blockIdx.x) * shape.key_size * kStateColumns + column;
  float state[4 * kLaneQuads];
#pragma unroll
  for (int i = 0; i < 4 * kLaneQuads; ++i)
    state[i] = key_index(i) < shape.key_size ? stored[key_index(i) * kStateColumns] : 0;

  const int last_kept = segment.first_row + segment.rows - segment.guesses - 1;
  for (int first = segment.first_row; first < segment.first_row + segment.rows; first += kStretchTokens) {
    const int count = min(kStretchTokens, segment.first_row + segment.rows - first);
    __syncthreads();
#pragma unroll
    for (int i = threadIdx.x; i < kStretchTokens * kQuads; i += kRuleThreads) {
      if (i / kQuads >= count) continue;
      const float* row = row_of(scratch, first + i / kQuads) + key_head * kKeySize;
      queries[i / kQuads][i % kQuads] = reinterpret_cast<const float4*>(row)[i % kQuads];
      keys[i / kQuads][i % kQuads] = reinterpret_cast<const float4*>(row + layout.keys)[i % kQuads];
    }
    if (const int token = threadIdx.x / kColumnLanes; token < count) {
      const float* row = row_of(scratch, first + token);
      reinterpret_cast<float2*>(values[token])[part] =
          reinterpret_cast<const float2*>(row + layout.values + head * layout.value_size + first_column)[part];
      if (part == 0) gates[token] = reinterpret_cast<const float2*>(row + layout.gates)[head];
    }
    __syncthreads();
    for (int token = 0; token < count; ++token) {
      const auto dot = [&](const float4* vector) {
        float4 sums{};
#pragma unroll
        for (int i = 0; i < kLaneQuads; ++i) {
          const float4 x = vector[i * kColumnLanes + part];
          sums = {fmaf(state[4 * i], x.x, sums.x), fmaf(state[4 * i + 1], x.y, sums.y),
                  fmaf(state[4 * i + 2], x.z, sums.z), fmaf(state[4 * i + 3], x.w, sums.w)};
        }
        return lanes_sum<kColumnLanes>((sums.x + sums.y) + (sums.z + sums.w));
      };
      const float decay = gates[token].x;
      const float delta = gates[token].y * fmaf(-decay, dot(keys[token]), values[token][column]);
#pragma unroll
      for (int i = 0; i < kLaneQuads; ++i) {
        const float4 k = keys[token][i * kColumnLanes + part];
        const float key[] = {k.x, k.y, k.z, k.w};
#pragma unroll
        for (int j = 0; j < 4; ++j) state[4 * i + j] = fmaf(key[j], delta, __fmul_rn(decay, state[4 * i + j]));
      }
      const float mixed = dot(queries[token]);
      if (part == 0 && first_column + column < shape.value_size)
        row_of(out, first + token)[head * shape.value_size + first_column + column] = mixed;
      if (first + token != last_kept) continue;
#pragma unroll
      for (int i = 0; i < 4 * kLaneQuads; ++i) {
        if (key_index(i) < shape.key_size) stored[key_index(i) * kStateColumns] = state[i];
      }
    }
  }
}

// A warp for each row (x) and value head. Further blocks of a segment's first row update its history, which
// the convolution has finished with by now.
__global__ void finish_kernel(const DeltaNet net, const Segments segments, const Rows projected, const Rows out,
                              int norm_blocks) {
  const DeltaNetShape& shape = net.shape;
  float gains[kLaneValues];
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i)
    gains[i] = i * kWarp + lane_index() < shape.value_size ? net.norm.gain[i * kWarp + lane_index()] : 0;
  await_inputs();
  if (blockIdx.y >= norm_blocks) {
    const Segment segment = segment_of(segments, blockIdx.x);
    const int channel = (blockIdx.y - norm_blocks) * kBlockThreads + threadIdx.x;
    if (blockIdx.x != segment.first_row || channel >= shape.channels) return;
    float kept[kMaxConvTaps];
#pragma unroll
    for (int age = 1; age < kMaxConvTaps; ++age)
      kept[age] = age < shape.conv_taps
                      ? conv_input(net, segment, projected, segment.rows - segment.guesses - age)[channel]
                      : 0;
#pragma unroll
    for (int age = 1; age < kMaxConvTaps; ++age) {
      if (age < shape.conv_taps) conv_input(net, segment, projected, -age)[channel] = kept[age];
    }
    return;
  }
  const int head = blockIdx.y * kBlockWarps + warp_index();
  if (head >= shape.value_heads) return;
  float* mixed = row_of(out, blockIdx.x) + head * shape.value_size;
  const float* z = row_of(projected, blockIdx.x) + net.z_start + head * shape.value_size;
  float gated[kLaneValues];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) {
    const int at = i * kWarp + lane_index();
    const float value = at < shape.value_size ? mixed[at] : 0;
    squares = fmaf(value, value, squares);
    gated[i] = value * gains[i] * silu(at < shape.value_size ? z[at] : 0);
  }
  const float factor = rsqrtf(lanes_sum(squares) / static_cast<float>(shape.value_size) + net.norm.epsilon);
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) {
    if (i * kWarp + lane_index() < shape.value_size) mixed[i * kWarp + lane_index()] = gated[i] * factor;
  }
}

}  // namespace

Rows take_delta_net_scratch(Arena& arena, const DeltaNetShape& shape, int rows) {
  return arena.rows(rows, Convolved(shape).width);
}

void delta_net(const Queue& queue, const DeltaNet& net, Segments segments, Rows projected, Rows scratch, Rows out) {
  const DeltaNetShape& shape = net.shape;
  const Convolved layout(shape);
  launch(queue, convolve_kernel, dim3(out.count, 2 * shape.key_heads + shape.value_heads),
         std::max(layout.key_size, round_up(layout.value_size, kWarp)), 0, net, segments, projected, scratch);
  launch(queue, layout.key_size == 128 ? rule_kernel<128> : rule_kernel<256>,
         dim3(shape.value_heads * net.state_tiles, segments.count), kRuleThreads, 0, net, segments, scratch, out);
  const int norm_blocks = divide_up(shape.value_heads, kBlockWarps);
  launch(queue, finish_kernel, dim3(out.count, norm_blocks + divide_up(shape.channels, kBlockThreads)), kBlockThreads,
         0, net, segments, projected, out, norm_blocks);
}

}  // namespace sluice::cuda
