// What the rows of the n-gram table add to the residual streams.

#include "backend/cuda/device.cuh"

namespace sluice::cuda {
namespace {

constexpr int kValueThreads = 1024;

// A block for each row (x) and stream (y). It adds the gated value, and leaves its normed form in place of the key.
__global__ void __launch_bounds__(kValueThreads)
    gated_value_kernel(const __grid_constant__ NgramMixer mixer, const Rows projected, const Rows streams) {
  const int width = mixer.shape.streams.width, first = blockIdx.y * width;
  float *key = row_of(projected, blockIdx.x) + first, *stream = row_of(streams, blockIdx.x) + first;
  const float* value = row_of(projected, blockIdx.x) + mixer.shape.value_start();
  const auto prefetch = [&](const Norm& norm) {
    prefetch_bytes(norm.gain + first, static_cast<int>(sizeof(float)) * width);
  };
  prefetch(mixer.key_norm), prefetch(mixer.stream_norm), prefetch(mixer.conv_norm);
  await_inputs();
  enum { kKeySquares, kStreamSquares, kValueSquares, kDot, kSums };
  float sums[kSums] = {};
  for (int i = threadIdx.x; i < width; i += kValueThreads) {
    sums[kKeySquares] = fmaf(key[i], key[i], sums[kKeySquares]);
    sums[kStreamSquares] = fmaf(stream[i], stream[i], sums[kStreamSquares]);
    sums[kValueSquares] = fmaf(value[i], value[i], sums[kValueSquares]);
    sums[kDot] =
        fmaf(key[i] * mixer.key_norm.gain[first + i], stream[i] * mixer.stream_norm.gain[first + i], sums[kDot]);
  }
  block_sums(sums);
  const auto inverse_rms = [&](float squares, const Norm& norm) {
    return rsqrtf(squares / static_cast<float>(width) + norm.epsilon);
  };
  const float agreement = sums[kDot] * inverse_rms(sums[kKeySquares], mixer.key_norm) *
                          inverse_rms(sums[kStreamSquares], mixer.stream_norm) * rsqrtf(static_cast<float>(width));
  const float gate =
      sigmoid(agreement == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(agreement), NgramShape::kLeastAgreement)), agreement));
  const float factor = gate * inverse_rms(sums[kValueSquares] * gate * gate, mixer.conv_norm);
  for (int i = threadIdx.x; i < width; i += kValueThreads) {
    stream[i] = fmaf(value[i], gate, stream[i]);
    key[i] = value[i] * factor * mixer.conv_norm.gain[first + i];
  }
}

// Rows before the segment's first are in the history.
__device__ inline float* conv_input(const NgramMixer& mixer, const Segment& segment, const Rows& projected, int row) {
  if (row >= 0) return row_of(projected, segment.first_row + row);
  return reinterpret_cast<float*>(segment.recurrent + mixer.history_offset) +
         (mixer.shape.history_rows() + row) * mixer.shape.streams.joined_width();
}

__global__ void dilated_convolution_kernel(const NgramMixer mixer, const Segments segments, const Rows projected,
                                           const Rows streams) {
  const NgramShape& shape = mixer.shape;
  const int row = blockIdx.x, column = blockIdx.y * kBlockThreads + threadIdx.x;
  const Segment segment = segment_of(segments, row);
  await_inputs();
  if (column >= streams.width) return;
  float sum = 0;
  for (int tap = 0; tap < shape.conv_taps; ++tap) {
    const int from = row - segment.first_row - shape.history_rows() + tap * shape.dilation;
    sum = fmaf(conv_input(mixer, segment, projected, from)[column], mixer.conv[tap * streams.width + column], sum);
  }
  row_of(streams, row)[column] += silu(sum);
}

__global__ void history_kernel(const NgramMixer mixer, const Segments segments, const Rows projected) {
  const Segment segment = segments.items[blockIdx.x];
  const int column = blockIdx.y * kBlockThreads + threadIdx.x;
  await_inputs();
  if (column >= mixer.shape.streams.joined_width()) return;
  for (int row = -mixer.shape.history_rows(); row < 0; ++row) {
    conv_input(mixer, segment, projected, row)[column] =
        conv_input(mixer, segment, projected, segment.rows - segment.draft_tokens + row)[column];
  }
}

}  // namespace

void add_ngrams(const Queue& queue, const NgramMixer& mixer, Segments segments, Rows projected, Rows streams) {
  launch(queue, gated_value_kernel, dim3(streams.count, mixer.shape.streams.count), kValueThreads, 0, mixer, projected,
         streams);
  launch(queue, dilated_convolution_kernel, dim3(streams.count, divide_up(streams.width, kBlockThreads)), kBlockThreads,
         0, mixer, segments, projected, streams);
  advance_ngrams(queue, mixer, segments, projected);
}

void advance_ngrams(const Queue& queue, const NgramMixer& mixer, Segments segments, Rows projected) {
  launch(queue, history_kernel, dim3(segments.count, divide_up(mixer.shape.streams.joined_width(), kBlockThreads)),
         kBlockThreads, 0, mixer, segments, projected);
}

}  // namespace sluice::cuda
