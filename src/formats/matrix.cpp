#include "formats/matrix.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/sizes.h"
#include "formats/floats.h"

namespace sluice {
namespace {

constexpr int kWordBytes = 4;

// Nibbles 0 1 2 3 4 5 6 7 become 0 4 1 5 2 6 3 7.
uint32_t split_nibbles(uint32_t word) {
  uint32_t moved = (word ^ word >> 8) & 0x0000FF00;
  word ^= moved ^ moved << 8;
  moved = (word ^ word >> 4) & 0x00F000F0;
  return word ^ moved ^ moved << 4;
}

void interleave_floats(const Matrix& matrix, const std::byte* row, int lane, std::byte* panel) {
  const size_t bytes = plain_weight_bytes(matrix);
  std::byte* out = panel + lane * kWordBytes;
  size_t at = 0;
  for (; at + kWordBytes <= bytes; at += kWordBytes, out += kLineBytes) std::memcpy(out, row + at, kWordBytes);
  if (at < bytes) {
    uint32_t last = 0;
    std::memcpy(&last, row + at, bytes - at);
    std::memcpy(out, &last, kWordBytes);
  }
}

template <int kBits, int kFloatBytes>
void interleave_codes(const Matrix& matrix, PlainRows row, int lane, std::byte* panel) {
  const int lines = matrix.format.group * kBits / 32;
  for (std::byte* end = panel + matrix.panel_bytes; panel < end; row.scales += kFloatBytes, row.biases += kFloatBytes) {
    std::memcpy(panel + lane * kFloatBytes, row.scales, kFloatBytes);
    std::memcpy(panel + (kPanelRows + lane) * kFloatBytes, row.biases, kFloatBytes);
    panel += 2 * kPanelRows * kFloatBytes;
    for (int line = 0; line < lines; ++line, row.weights += kWordBytes, panel += kLineBytes) {
      uint32_t word = 0;
      std::memcpy(&word, row.weights, kWordBytes);
      if constexpr (kBits == 4) word = split_nibbles(word);
      std::memcpy(panel + lane * kWordBytes, &word, kWordBytes);
    }
  }
}

}  // namespace

size_t float_bytes(FloatType type) { return type == FloatType::kF32 ? 4 : 2; }

bool Format::has_kernels() const {
  return bits == 0 || ((bits == 4 || bits == 8) && (group == 32 || group == 64 || group == 128));
}

std::string Format::name() const {
  const char* floats = type == FloatType::kF32 ? "f32" : type == FloatType::kF16 ? "f16" : "bf16";
  return bits == 0 ? floats : fmt::format("affine{}-g{}-{}", bits, group, floats);
}

std::optional<Format> Format::from_name(std::string_view name) {
  for (const FloatType type : {FloatType::kF32, FloatType::kF16, FloatType::kBF16}) {
    if (Format{type}.name() == name) return Format{type};
    for (const int bits : {4, 8}) {
      for (const int group : {32, 64, 128}) {
        if (const Format format{type, bits, group}; format.name() == name) return format;
      }
    }
  }
  return std::nullopt;
}

Matrix make_matrix(Format format, int rows, int columns) {
  Matrix matrix{.format = format, .rows = rows, .columns = columns, .panels = divide_up(rows, kPanelRows)};
  if (format.bits == 0) {
    matrix.panel_bytes = divide_up(plain_weight_bytes(matrix), kWordBytes) * kLineBytes;
  } else {
    matrix.scale_bytes = kPanelRows * static_cast<int>(float_bytes(format.type));
    matrix.group_bytes = 2 * matrix.scale_bytes + kPanelRows * format.group * format.bits / 8;
    matrix.panel_bytes = static_cast<size_t>(columns / format.group) * matrix.group_bytes;
  }
  matrix.bytes = matrix.panels * matrix.panel_bytes;
  return matrix;
}

size_t plain_weight_bytes(const Matrix& matrix) {
  const size_t columns = matrix.columns;
  return matrix.format.bits == 0 ? columns * float_bytes(matrix.format.type) : columns * matrix.format.bits / 8;
}

size_t plain_scale_bytes(const Matrix& matrix) {
  return matrix.format.bits == 0 ? 0 : matrix.columns / matrix.format.group * float_bytes(matrix.format.type);
}

void interleave_rows(const Matrix& matrix, const PlainRows& rows, int count, std::byte* panels) {
  if (count % kPanelRows != 0) std::memset(panels + count / kPanelRows * matrix.panel_bytes, 0, matrix.panel_bytes);
  const bool wide_scales = matrix.format.type == FloatType::kF32;
  const auto interleave = matrix.format.bits == 4 ? (wide_scales ? interleave_codes<4, 4> : interleave_codes<4, 2>)
                                                  : (wide_scales ? interleave_codes<8, 4> : interleave_codes<8, 2>);
  const size_t weight_bytes = plain_weight_bytes(matrix);
  const size_t scale_bytes = plain_scale_bytes(matrix);
  for (int row = 0; row < count; ++row) {
    std::byte* panel = panels + row / kPanelRows * matrix.panel_bytes;
    const std::byte* weights = rows.weights + row * weight_bytes;
    if (matrix.format.bits == 0) {
      interleave_floats(matrix, weights, row % kPanelRows, panel);
    } else {
      interleave(matrix, {weights, rows.scales + row * scale_bytes, rows.biases + row * scale_bytes}, row % kPanelRows,
                 panel);
    }
  }
}

void decode_row(const Matrix& matrix, const std::byte* panel, int lane, float* out) {
  const Format format = matrix.format;
  if (format.bits == 0) {
    const int per_word = kWordBytes / static_cast<int>(float_bytes(format.type));
    for (int column = 0; column < matrix.columns; ++column) {
      out[column] =
          load_float(format.type, panel + column / per_word * kLineBytes + lane * kWordBytes, column % per_word);
    }
    return;
  }
  for (const float* end = out + matrix.columns; out < end; panel += matrix.group_bytes) {
    const float scale = load_float(format.type, panel, lane);
    const float bias = load_float(format.type, panel + matrix.scale_bytes, lane);
    for (int at = 2 * matrix.scale_bytes; at < matrix.group_bytes; at += kLineBytes) {
      const auto* word = reinterpret_cast<const uint8_t*>(panel + at + lane * kWordBytes);
      for (int shift = 0; shift < 8; shift += format.bits) {
        for (int i = 0; i < kWordBytes; ++i) {
          *out++ = scale * static_cast<float>(word[i] >> shift & ((1 << format.bits) - 1)) + bias;
        }
      }
    }
  }
}

}  // namespace sluice
