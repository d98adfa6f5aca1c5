#pragma once

#include <cstring>
#include <random>
#include <vector>

#include "formats/floats.h"
#include "formats/matrix.h"

namespace sluice {

inline std::vector<Format> all_formats() {
  std::vector<Format> formats;
  for (const FloatType type : {FloatType::kF32, FloatType::kF16, FloatType::kBF16}) {
    formats.push_back({type});
    for (const int bits : {4, 8}) {
      for (const int group : {32, 64, 128}) formats.push_back({type, bits, group});
    }
  }
  return formats;
}

// Seeded weights with free biases and scales of both signs, in the engine's layout and as plain numbers.
class RandomMatrix {
 public:
  RandomMatrix(Format format, int rows, int columns, unsigned seed)
      : matrix(make_matrix(format, rows, columns)), panels(matrix.bytes), random_(seed) {
    std::vector<std::byte> weights, scales, biases;
    for (int i = 0; format.bits == 0 && i < rows * columns; ++i) values.push_back(append_float(weights, 1));
    for (int group = 0; format.bits != 0 && group < rows * columns / format.group; ++group) {
      const double scale = append_float(scales, 2.0F / static_cast<float>(1 << format.bits));
      const double bias = append_float(biases, 1);
      for (int bit = 0; bit < format.group * format.bits; bit += format.bits) {
        const unsigned code = random_() % (1U << format.bits);
        if (bit % 8 == 0) weights.emplace_back();
        weights.back() |= static_cast<std::byte>(code << bit % 8);
        values.push_back(scale * code + bias);
      }
    }
    interleave_rows(matrix, {weights.data(), scales.data(), biases.data()}, rows, panels.data());
  }

  Matrix matrix;  // Without data.
  std::vector<std::byte> panels;
  std::vector<double> values;  // [row][column]

 private:
  float append_float(std::vector<std::byte>& array, float largest) {
    const FloatType type = matrix.format.type;
    const float value = std::uniform_real_distribution<float>(-largest, largest)(random_);
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t stored = type == FloatType::kF32 ? bits : type == FloatType::kF16 ? to_f16(value) : bits >> 16;
    array.resize(array.size() + float_bytes(type));
    std::byte* last = &array[array.size() - float_bytes(type)];
    std::memcpy(last, &stored, float_bytes(type));
    return load_float(type, last, 0);
  }

  std::mt19937 random_;
};

}  // namespace sluice
