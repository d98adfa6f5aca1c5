#include "vision/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace sluice::vision {
namespace {

constexpr int kWeightBits = 22;
constexpr int32_t kHalf = 1 << (kWeightBits - 1);

double cubic(double distance) {
  constexpr double kA = -0.5;
  const double x = std::abs(distance);
  if (x < 1) return ((kA + 2) * x - (kA + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * kA : 0;
}

// The pixels along one axis that make one new pixel.
struct Taps {
  Taps(int index, int old_length, int new_length) {
    const double scale = static_cast<double>(old_length) / new_length;
    const double stretch = std::max(scale, 1.0);
    const double centre = (index + 0.5) * scale;
    const auto nearest = [&](double at) { return std::clamp(static_cast<int>(std::floor(at + 0.5)), 0, old_length); };
    first = nearest(centre - 2 * stretch);
    std::vector<double> exact(nearest(centre + 2 * stretch) - first);
    for (size_t i = 0; i < exact.size(); ++i)
      exact[i] = cubic((static_cast<double>(first + i) - centre + 0.5) * (1 / stretch));
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    for (const double weight : exact) weights.push_back(std::lround(weight / total * (1 << kWeightBits)));
  }

  size_t first;
  std::vector<int32_t> weights;
};

uint8_t to_byte(int32_t sum) { return std::clamp(sum >> kWeightBits, 0, 255); }

void resize_rows(const uint8_t* rgb, Size from, int width, uint8_t* out) {
  std::vector<Taps> columns;
  columns.reserve(width);
  for (int x = 0; x < width; ++x) columns.emplace_back(x, from.width, width);
  for (int y = 0; y < from.height; ++y, rgb += size_t{3} * from.width) {
    for (const Taps& taps : columns) {
      int32_t red = kHalf, green = kHalf, blue = kHalf;
      const uint8_t* in = rgb + 3 * taps.first;
      for (const int32_t weight : taps.weights) {
        red += *in++ * weight;
        green += *in++ * weight;
        blue += *in++ * weight;
      }
      for (const int32_t sum : {red, green, blue}) *out++ = to_byte(sum);
    }
  }
}

void resize_columns(const uint8_t* rgb, Size from, int height, uint8_t* out) {
  std::vector<int32_t> sums(size_t{3} * from.width);
  for (int y = 0; y < height; ++y) {
    const Taps taps(y, from.height, height);
    std::ranges::fill(sums, kHalf);
    const uint8_t* in = rgb + taps.first * sums.size();
    for (const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += *in++ * weight;
    }
    out = std::ranges::transform(sums, out, to_byte).out;
  }
}

}  // namespace

Size choose_size(Size original, int cell_pixels, const ImageSettings& settings, int most_cells) {
  const double cell = cell_pixels;
  const double most = std::min(static_cast<double>(settings.most_pixels), most_cells * cell * cell);
  const double least = std::min(static_cast<double>(settings.least_pixels), most);
  const double area = static_cast<double>(original.width) * original.height;
  const double rounded_area =
      std::nearbyint(original.width / cell) * std::nearbyint(original.height / cell) * cell * cell;
  const auto cells = [&](int side) {
    if (rounded_area > most) return std::max(1.0, std::floor(side / std::sqrt(area / most) / cell));
    return rounded_area < least ? std::ceil(side * std::sqrt(least / area) / cell) : std::nearbyint(side / cell);
  };
  auto columns = static_cast<int>(cells(original.width));
  auto rows = static_cast<int>(cells(original.height));
  // Rounding up, or a side of a single cell, may still pass the cap.
  while (columns * rows > most_cells) --(columns > rows ? columns : rows);
  return {columns * cell_pixels, rows * cell_pixels};
}

// Each pass rounds to bytes, so their order shows. This is Pillow 13's.
Size size_between(Size from, Size to) {
  const bool height_first = from.height - to.height > std::max(0, 2 * (from.width - to.width));
  return height_first ? Size{from.width, to.height} : Size{to.width, from.height};
}

void resize(const uint8_t* rgb, Size from, Size to, uint8_t* between, uint8_t* out) {
  const Size halfway = size_between(from, to);
  if (halfway.height == from.height) {
    resize_rows(rgb, from, to.width, between);
    resize_columns(between, halfway, to.height, out);
  } else {
    resize_columns(rgb, from, to.height, between);
    resize_rows(between, halfway, to.width, out);
  }
}

}  // namespace sluice::vision
