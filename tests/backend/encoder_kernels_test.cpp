// An encoder's kernels against double precision, for every instruction set that this CPU has.

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "backend/cpu/encoder/attention.h"
#include "backend/cpu/encoder/kernels.h"

namespace sluice::encoder {
namespace {

std::vector<const Kernels*> all_kernels() {
  std::set<const Kernels*> tables;
  for (const char* name : {"scalar", "neon", "avx2", "avxvnni", "avx512"}) tables.insert(&choose_kernels(name));
  return {tables.begin(), tables.end()};
}

class EncoderKernels : public testing::TestWithParam<const Kernels*> {
 protected:
  raw::Rows random_rows(int count, int width, float spread) {
    const raw::Rows rows = arena_.rows(count, width);
    std::normal_distribution<float> normal(0, spread);
    for (int i = 0; i < count * rows.stride; ++i) rows.values[i] = normal(random_);
    return rows;
  }

  // Adds the bias to `out`'s products.
  void multiply(raw::Rows in, int count, raw::Rows weights, const float* bias, Finish finish, raw::Rows out) {
    const RoundedRows rows = take_rounded_rows(arena_, count, in.width);
    const RoundedPanels panels = take_rounded_panels(arena_, out.width, in.width);
    round_rows(machine_, in.slice(0, count), rows);
    std::vector<int16_t> codes(in.width + 1);
    for (int row = 0; row < out.width; ++row)
      round_into_panel(*GetParam(), weights.row(row), in.width, codes.data(), panels, row);
    GetParam()->multiply({rows, count, panels, divide_up(out.width, kPanelRows), bias, finish, out.values,
                          static_cast<size_t>(out.stride)});
  }

  std::vector<float> memory_ = std::vector<float>(kMiB);
  raw::Arena arena_{reinterpret_cast<std::byte*>(memory_.data())};
  ThreadPool pool_{1};
  Machine machine_{*GetParam(), pool_};
  std::mt19937 random_{7};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

double dot(const float* a, const float* b, int count) { return std::inner_product(a, a + count, b, 0.0); }

TEST_P(EncoderKernels, ProductsAgreeWithDoubles) {
  constexpr int kCount = 13, kOutputs = 37;
  for (const int width : {1, 71, 1152}) {
    for (const Finish finish : {Finish::kSet, Finish::kAdd, Finish::kGelu, Finish::kExactGelu}) {
      const raw::Rows in = random_rows(kCount, width, 1);
      const raw::Rows weights = random_rows(kOutputs, width, 1 / std::sqrt(static_cast<float>(width)));
      const raw::Rows bias = random_rows(1, kOutputs, 1), out = random_rows(kCount + 1, kOutputs, 1);
      const std::vector<float> before(out.values, out.row(kCount + 1));
      multiply(in, kCount, weights, bias.values, finish, out);
      for (int row = 0; row < kCount; ++row) {
        for (int column = 0; column < kOutputs; ++column) {
          double x = dot(in.row(row), weights.row(column), width) + bias.values[column];
          if (finish == Finish::kAdd) x += before[row * out.stride + column];
          if (finish == Finish::kExactGelu) x *= std::erfc(-x / std::sqrt(2.0)) / 2;
          if (finish == Finish::kGelu) x *= (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
          // Five times the rms error of the widest rows, which is 0.0003.
          ASSERT_NEAR(out.row(row)[column], x, 0.0015) << width;
        }
      }
      EXPECT_EQ(out.row(kCount)[0], before[kCount * out.stride]);
    }
  }
}

// Parallel rows have the largest product of all.
TEST_P(EncoderKernels, NoRowOverflows) {
  constexpr int kWidth = 4304, kKinds = 4;
  const raw::Rows rows = random_rows(kKinds, kWidth, 1e6F);
  std::fill_n(rows.row(1), kWidth, -3.0F);
  std::fill_n(rows.row(2), 2 * rows.stride, 0.0F);
  rows.row(2)[kWidth - 1] = -1e-8F;
  const raw::Rows out = random_rows(kKinds, kKinds, 1);
  multiply(rows, kKinds, rows, std::vector<float>(kPanelRows).data(), Finish::kSet, out);
  for (int row = 0; row < kKinds; ++row) {
    const double square = dot(rows.row(row), rows.row(row), kWidth);
    EXPECT_NEAR(out.row(row)[row], square, 0.002 * square);
  }
}

TEST_P(EncoderKernels, LayerNormAgreesWithDoubles) {
  constexpr int kWidth = 37;
  const raw::Rows rows = random_rows(4, kWidth, 1);
  for (float& value : std::span(rows.values, kWidth)) value += 100;
  GetParam()->layer_norm(rows.row(0), kWidth, rows.row(1), rows.row(2), 1e-6F, rows.row(3));
  const double mean = std::accumulate(rows.values, rows.values + kWidth, 0.0) / kWidth;
  double variance = 0;
  for (const float value : std::span(rows.values, kWidth)) variance += (value - mean) * (value - mean) / kWidth;
  for (int i = 0; i < kWidth; ++i)
    EXPECT_NEAR(rows.row(3)[i], (rows.values[i] - mean) / std::sqrt(variance + 1e-6) * rows.row(1)[i] + rows.row(2)[i],
                1e-4);
}

// Nothing is turned here. The fixtures of images check the rotation.
TEST_P(EncoderKernels, AttentionAgreesWithDoubles) {
  constexpr int kSize = 20, kPatches = kKeyBlock + 19;
  const raw::Rows rotation = arena_.rows(kPatches, kSize);
  for (int patch = 0; patch < kPatches; ++patch) std::fill_n(rotation.row(patch), kSize / 2, 1.0F);
  for (const float sharpness : {0.0F, 1.0F, 30.0F}) {
    const raw::Rows qkv = random_rows(kPatches, 3 * kSize, 1), out = random_rows(kPatches, kSize, 1);
    for (int patch = 0; patch < kPatches; ++patch) {
      for (int i = 0; i < kSize; ++i) qkv.row(patch)[i] *= i % (kSize / 4) < 2 ? 0 : sharpness;
    }
    const StoredAttention attention(arena_, 1, kSize, kPatches);
    attention.add(machine_, qkv, rotation, 0);
    attention.attend(machine_, 0, out);
    for (int query = 0; query < kPatches; query += 5) {
      std::vector<double> sums(kSize);
      double total = 0;
      for (int key = 0; key < kPatches; ++key) {
        const double weight = std::exp(dot(qkv.row(query), qkv.row(key) + kSize, kSize) / std::sqrt(kSize));
        total += weight;
        for (int i = 0; i < kSize; ++i) sums[i] += weight * qkv.row(key)[2 * kSize + i];
      }
      for (int i = 0; i < kSize; ++i) ASSERT_NEAR(out.row(query)[i], sums[i] / total, 0.0005 + 0.0001 * sharpness);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, EncoderKernels, testing::ValuesIn(all_kernels()),
                         [](const auto& table) { return table.param->name; });

}  // namespace
}  // namespace sluice::encoder
