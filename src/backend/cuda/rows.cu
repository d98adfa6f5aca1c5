#include "backend/cuda/rounding.cuh"

namespace sluice::cuda {
namespace {

constexpr int kNormThreads = 1024;

__global__ void round_kernel(const Input input) {
  await_inputs();
  for (int column = warp_index() * kChunkColumns; column < input.rows.width; column += kBlockWarps * kChunkColumns) {
    round_chunk(input, blockIdx.x, column, blocks_of(input.rows, blockIdx.x) + column / kBlockColumns);
  }
}

__global__ void __launch_bounds__(kNormThreads) rms_norm_kernel(const Norm norm, const Rows in, const Rows out) {
  if (threadIdx.x * kWarp < in.width) prefetch_to_l2(norm.gain + threadIdx.x * kWarp);
  await_inputs();
  const float* values = row_of(in, blockIdx.x);
  float squares = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < in.width; i += kNormThreads) squares = fmaf(values[i], values[i], squares);
  const float factor = rsqrtf(block_sum(squares) / static_cast<float>(in.width) + norm.epsilon);
  for (int i = threadIdx.x; i < in.width; i += kNormThreads)
    row_of(out, blockIdx.x)[i] = values[i] * factor * norm.gain[i];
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

__global__ void copy_kernel(const Rows in, const Rows out) {
  await_inputs();
  const int column = blockIdx.y * kBlockThreads + threadIdx.x;
  if (column < in.width) row_of(out, blockIdx.x)[column] = row_of(in, blockIdx.x)[column];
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

__global__ void combine_kernel(const Routing routing, const Rows parts, const Rows shared, const Rows sum) {
  await_inputs();
  const int row = blockIdx.x;
  const int column = blockIdx.y * kBlockThreads + threadIdx.x;
  if (column >= sum.width) return;
  float total = row_of(sum, row)[column];
  const int first = row * routing.shape.per_token;
#pragma unroll 8
  for (int rank = 0; rank < routing.shape.per_token; ++rank) {
    total = fmaf(row_of(parts, first + rank)[column], routing.weights[first + rank], total);
  }
  if (routing.shape.shared_width > 0) {
    total = fmaf(row_of(shared, row)[column], sigmoid(row_of(routing.logits, row)[routing.shared_gate_column]), total);
  }
  row_of(sum, row)[column] = total;
}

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
  launch(queue, rms_norm_kernel, in.count, kNormThreads, 0, norm, in, out);
}

void layer_norm(const Queue& queue, const LayerNorm& norm, Rows in, Rows out) {
  launch(queue, layer_norm_kernel, divide_up(in.count, kBlockWarps), kBlockThreads, 0, norm, in, out);
}

void add_bias(const Queue& queue, const float* bias, Activation activation, Rows rows) {
  launch(queue, bias_kernel, dim3(rows.count, divide_up(rows.width, kBlockThreads)), kBlockThreads, 0, bias, activation,
         rows);
}

void copy(const Queue& queue, Rows in, Rows out) {
  launch(queue, copy_kernel, dim3(in.count, divide_up(in.width, kBlockThreads)), kBlockThreads, 0, in, out);
}

void convolve(const Queue& queue, const RowConvolution& convolution, Rows in, Rows out, Write write) {
  launch(queue, convolve_rows_kernel, dim3(in.count, divide_up(in.width, kBlockThreads)), kBlockThreads, 0, convolution,
         in, out, write);
}

void combine(const Queue& queue, const Routing& routing, Rows parts, Rows shared, Rows sum) {
  launch(queue, combine_kernel, dim3(sum.count, divide_up(sum.width, kBlockThreads)), kBlockThreads, 0, routing, parts,
         shared, sum);
}

}  // namespace sluice::cuda
