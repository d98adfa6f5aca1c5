#include "backend/cuda/combination.cuh"

namespace sluice::cuda {
namespace {

constexpr int kNormThreads = 512;

__global__ void round_kernel(const Input input) {
  await_inputs();
  for (int column = warp_index() * kChunkColumns; column < input.rows.width; column += kBlockWarps * kChunkColumns) {
    round_chunk(input, blockIdx.x, column);
  }
}

// Norms and rounds the block's row of `in`, which `produce` yields and leaves there.
template <class Produce>
__device__ inline void norm_row(const Norm& norm, const Rows& in, const Rows& out, Produce produce) {
  const int row = blockIdx.x;
  const int reach = 8 * blockDim.x;
  // One by one, since a stream's gains may start anywhere.
  const auto load_gains = [&](int column) {
    Octet gains;
#pragma unroll
    for (int i = 0; i < 8; ++i) gains.values[i] = column + i < in.width ? norm.gain[column + i] : 0;
    return gains;
  };
  Octet gains = load_gains(8 * threadIdx.x);
  await_inputs();
  Octet octet{};
  float squares = 0;
  for (int column = 8 * threadIdx.x; column < in.width; column += reach) {
    octet = produce(row, column);
#pragma unroll
    for (const float value : octet.values) squares = fmaf(value, value, squares);
  }
  const float factor = rsqrtf(block_sum(squares) / static_cast<float>(in.width) + norm.epsilon) * norm.scale;
  for (int chunk = warp_index() * kChunkColumns; chunk < in.width; chunk += reach) {
    const int column = chunk + 8 * lane_index();
    if (in.width > reach) octet = load_input({in}, row, column), gains = load_gains(column);
#pragma unroll
    for (int i = 0; i < 8; ++i) octet.values[i] = octet.values[i] * factor * gains.values[i];
    if (column < in.width) store_floats(octet, row_of(out, row) + column);
    if (out.rounded) round_chunk(octet, in.width - chunk, blocks_of(out, row) + chunk / kBlockColumns);
  }
}

__global__ void __launch_bounds__(kNormThreads) rms_norm_kernel(const Norm norm, const Rows in, const Rows out) {
  norm_row(norm, in, out, [&](int row, int column) { return load_input({in}, row, column); });
}

// A warp for each row.
__global__ void layer_norm_kernel(const LayerNorm norm, const Rows in, const Rows out) {
  await_inputs();
  const int row = blockIdx.x * kBlockWarps + warp_index();
  if (row >= in.count) return;
  const float* values = row_of(in, row);
  float sum = 0;
  for (int i = lane_index(); i < in.width; i += kWarp) sum += values[i];
  const float mean = lanes_sum(sum) / static_cast<float>(in.width);
  float squares = 0;
  for (int i = lane_index(); i < in.width; i += kWarp) squares = fmaf(values[i] - mean, values[i] - mean, squares);
  const float factor = rsqrtf(lanes_sum(squares) / static_cast<float>(in.width) + norm.epsilon);
  for (int i = lane_index(); i < in.width; i += kWarp)
    row_of(out, row)[i] = fmaf((values[i] - mean) * factor, norm.gain[i], norm.bias[i]);
}

__device__ inline float activate(Activation activation, float x) {
  constexpr float kRootOfTwoOverPi = 0.7978845608F, kRootOfHalf = 0.7071067812F;
  if (activation == Activation::kTanhGelu) return x * (1 + tanhf(kRootOfTwoOverPi * (x + 0.044715F * x * x * x))) / 2;
  return activation == Activation::kExactGelu ? x * erfcf(-x * kRootOfHalf) / 2 : x;
}

__global__ void bias_kernel(const float* bias, Activation activation, const Rows rows) {
  await_inputs();
  const int column = blockIdx.y * kBlockThreads + threadIdx.x;
  if (column >= rows.width) return;
  float& value = row_of(rows, blockIdx.x)[column];
  value = activate(activation, value + bias[column]);
}

__global__ void scale_kernel(const Rows in, float factor, const Rows out, Write write) {
  await_inputs();
  const int column = blockIdx.y * kBlockThreads + threadIdx.x;
  if (column >= in.width) return;
  const float value = row_of(in, blockIdx.x)[column];
  float& target = row_of(out, blockIdx.x)[column];
  target = write == Write::kAdd ? fmaf(value, factor, target) : value * factor;
}

__global__ void convolve_rows_kernel(const RowConvolution convolution, const Rows in, const Rows out, Write write) {
  await_inputs();
  const int row = blockIdx.x;
  const int column = blockIdx.y * kBlockThreads + threadIdx.x;
  if (column >= in.width) return;
  const float* kernels = row_of(convolution.kernels, row) + convolution.first_kernel + column / convolution.group;
  float sum = write == Write::kAdd ? row_of(out, row)[column] : 0;
  for (int tap = 0; tap <= min(row, 1); ++tap) {
    const float weight = convolution.base[tap * in.width + column] + kernels[tap * (in.width / convolution.group)];
    sum = fmaf(weight, row_of(in, row - tap)[column], sum);
  }
  row_of(out, row)[column] = sum;
}

__global__ void combine_kernel(const Combination combination) {
  await_inputs();
  if (const int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x); column < combination.sum.width)
    combination(blockIdx.x, column);
}

__global__ void __launch_bounds__(kNormThreads, 1)
    combine_and_norm_kernel(const Combination combination, const Norm norm, const Rows normed) {
  norm_row(norm, combination.sum, normed, combination);
}

int norm_threads(int width) { return std::min(kNormThreads, divide_up(width, kChunkColumns) * kWarp); }

}  // namespace

int compiled_capability() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, round_kernel),
        "looking for kernels that suit this GPU (rebuild with `make`)");
  return attributes.ptxVersion;
}

void round_rows(const Queue& queue, const Input& input) {
  launch(queue, round_kernel, input.rows.count, kBlockThreads, 0, input);
}

void rms_norm(const Queue& queue, const Norm& norm, Rows in, Rows out) {
  launch(queue, rms_norm_kernel, in.count, norm_threads(in.width), 0, norm, in, out);
}

void layer_norm(const Queue& queue, const LayerNorm& norm, Rows in, Rows out) {
  launch(queue, layer_norm_kernel, divide_up(in.count, kBlockWarps), kBlockThreads, 0, norm, in, out);
}

void add_bias(const Queue& queue, const float* bias, Activation activation, Rows rows) {
  launch(queue, bias_kernel, dim3(rows.count, divide_up(rows.width, kBlockThreads)), kBlockThreads, 0, bias, activation,
         rows);
}

void scale(const Queue& queue, Rows in, float factor, Rows out, Write write) {
  launch(queue, scale_kernel, dim3(in.count, divide_up(in.width, kBlockThreads)), kBlockThreads, 0, in, factor, out,
         write);
}

void convolve(const Queue& queue, const RowConvolution& convolution, Rows in, Rows out, Write write) {
  launch(queue, convolve_rows_kernel, dim3(in.count, divide_up(in.width, kBlockThreads)), kBlockThreads, 0, convolution,
         in, out, write);
}

void combine(const Queue& queue, const Routing& routing, Rows outputs, Rows sum, Write write) {
  constexpr int kThreads = 2 * kWarp;
  launch(queue, combine_kernel, dim3(sum.count, divide_up(sum.width, 8 * kThreads)), kThreads, 0,
         Combination{routing, outputs, routing.shared_outputs(outputs), sum, write});
}

void combine_and_norm(const Queue& queue, const Routing& routing, Rows outputs, Rows sum, const Norm& norm,
                      Rows normed) {
  launch(queue, combine_and_norm_kernel, sum.count, norm_threads(sum.width), 0,
         Combination{routing, outputs, routing.shared_outputs(outputs), sum}, norm, normed);
}

}  // namespace sluice::cuda
