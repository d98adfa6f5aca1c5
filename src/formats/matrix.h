#pragma once

// The one layout of weights: on disk, in RAM and on the GPU. docs/format.md has a picture.
//
// A matrix is cut into panels of 16 rows. A panel is a run of 64-byte lines, each holding one 32-bit word of
// every row, so a vector register or a warp works on 16 rows at once and nothing is summed across lanes.
// A quantised panel puts the 16 scales and 16 biases of each group ahead of that group's lines.
// A word of 4-bit codes has columns 0 to 3 in its low nibbles and 4 to 7 in its high ones.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sluice {

constexpr int kPanelRows = 16;
constexpr int kLineBytes = 64;

enum class FloatType : uint8_t { kF32, kF16, kBF16 };

size_t float_bytes(FloatType type);

// Plain floats, or weight = scale * code + bias with an unsigned code.
struct Format {
  FloatType type = FloatType::kF32;  // Of the weights, or of the scales and biases.
  int bits = 0;                      // Of a code; 0 for plain floats.
  int group = 0;                     // Columns that share a scale.

  bool operator==(const Format&) const = default;
  bool has_kernels() const;
  // "bf16", or "affine4-g64-bf16".
  std::string name() const;
  static std::optional<Format> from_name(std::string_view name);
};

// Plain data, since kernels compiled for other instruction sets and for the GPU read it.
struct Matrix {
  Format format;
  int rows = 0;
  int columns = 0;
  int panels = 0;
  int scale_bytes = 0;  // Of the scales of one group of a panel; its biases take as many.
  int group_bytes = 0;
  size_t panel_bytes = 0;
  size_t bytes = 0;
  const std::byte* data = nullptr;
};

Matrix make_matrix(Format format, int rows, int columns);

// Rows as checkpoints hold them: one after another, with codes packed from the low bits up.
struct PlainRows {
  const std::byte* weights = nullptr;
  const std::byte* scales = nullptr;
  const std::byte* biases = nullptr;
};

size_t plain_weight_bytes(const Matrix& matrix);  // Of one row.
size_t plain_scale_bytes(const Matrix& matrix);   // Of one row's scales, or its biases.

// Writes whole panels; the rows that the last one lacks are zero.
void interleave_rows(const Matrix& matrix, const PlainRows& rows, int count, std::byte* panels);

// Row `lane` of one panel.
void decode_row(const Matrix& matrix, const std::byte* panel, int lane, float* out);

}  // namespace sluice
