// What the rows of the n-gram table add to the residual streams.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backend/cpu/operations.h"

namespace sluice::cpu {
namespace {

constexpr int kConvolvedColumns = 512;

Norm of_stream(Norm norm, int first_column) {
  norm.gain += first_column;
  return norm;
}

// Adds the gated value to one stream, and leaves its normed form in place of the key.
void add_gated_value(const Kernels& kernels, const NgramMixer& mixer, int first, float* projected, float* streams) {
  const int width = mixer.shape.streams.width;
  float *key = projected + first, *stream = streams + first;
  const float* value = projected + mixer.shape.value_start();
  normalize(kernels, of_stream(mixer.key_norm, first), key, width, key);
  kernels.scale(key, inverse_rms(kernels, stream, width, mixer.stream_norm.epsilon), mixer.stream_norm.gain + first,
                width, key);
  const float agreement = kernels.dot(key, stream, width) / std::sqrt(static_cast<float>(width));
  const float root = std::copysign(std::sqrt(std::max(std::abs(agreement), NgramShape::kLeastAgreement)), agreement);
  kernels.scale(value, sigmoid(agreement == 0 ? 0 : root), nullptr, width, key);
  kernels.add_scaled(key, 1, width, stream);
  normalize(kernels, of_stream(mixer.conv_norm, first), key, width, key);
}

// Rows before the segment's first are in the history.
float* conv_input(const NgramMixer& mixer, const Segment& segment, Rows projected, int row) {
  if (row >= 0) return projected.row(segment.first_row + row);
  return reinterpret_cast<float*>(segment.recurrent + mixer.history_offset) +
         (mixer.shape.history_rows() + row) * mixer.shape.streams.joined_width();
}

void add_convolution(const Kernels& kernels, const NgramMixer& mixer, const Segment& segment, Rows projected, int row,
                     float* streams) {
  const NgramShape& shape = mixer.shape;
  const int width = shape.streams.joined_width();
  for (int first = 0; first < width; first += kConvolvedColumns) {
    const int count = std::min(kConvolvedColumns, width - first);
    std::array<const float*, kMaxConvTaps> inputs;
    for (int tap = 0; tap < shape.conv_taps; ++tap)
      inputs[tap] = conv_input(mixer, segment, projected, row - shape.history_rows() + tap * shape.dilation) + first;
    alignas(64) float convolved[kConvolvedColumns];
    kernels.convolve(inputs.data(), mixer.conv + first, width, shape.conv_taps, count, convolved);
    kernels.add_scaled(convolved, 1, count, streams + first);
  }
}

}  // namespace

void add_ngrams(const Machine& machine, const NgramMixer& mixer, std::span<const Segment> segments, Rows projected,
                Rows streams) {
  machine.for_each_row(streams.count, [&](int row) {
    for (int first = 0; first < streams.width; first += mixer.shape.streams.width)
      add_gated_value(machine.kernels, mixer, first, projected.row(row), streams.row(row));
  });
  for (const Segment& segment : segments) {
    machine.for_each_row(segment.rows, [&](int row) {
      add_convolution(machine.kernels, mixer, segment, projected, row, streams.row(segment.first_row + row));
    });
  }
  advance_ngrams(mixer, segments, projected);
}

void advance_ngrams(const NgramMixer& mixer, std::span<const Segment> segments, Rows projected) {
  for (const Segment& segment : segments) {
    const int kept = segment.rows - segment.draft_tokens;
    for (int row = -mixer.shape.history_rows(); row < 0; ++row) {
      std::memcpy(conv_input(mixer, segment, projected, row), conv_input(mixer, segment, projected, kept + row),
                  sizeof(float) * mixer.shape.streams.joined_width());
    }
  }
}

}  // namespace sluice::cpu
