#include "backend/backend_test.h"

#include <cmath>

#include "backend/cpu/kernels.h"
#include "model/workspace.h"
#include "support/devices.h"

namespace sluice {

void BackendTest::SetUp() {
  const std::string& name = std::get<0>(GetParam());
  if (!has_device(name)) GTEST_SKIP() << (name == "cuda" ? kNoGpu : kNoVulkan);
  const bool is_gpu = name == "cuda" || name == "vulkan";
  if (!is_gpu && cpu::supported_kernels(name).front()->name != name) GTEST_SKIP() << "this CPU lacks " << name;
  device_ = is_gpu ? open_test_device(name) : open_test_device(kCpuBackend, name);
  ops_ = &device_->ops();
  buffer_ = sized_buffer(*device_, 512 * kMiB);
  arena_ = Arena(start_of(*buffer_));
}

std::vector<float> BackendTest::noise(size_t count, float mean) {
  std::vector<float> values(count);
  for (float& value : values) value = mean + std::uniform_real_distribution<float>(-1, 1)(random_);
  return values;
}

Table BackendTest::noise_table(int rows, int width) {
  Table table(rows);
  for (std::vector<float>& row : table) row = noise(width);
  return table;
}

Rows BackendTest::upload_rows(const Table& table) {
  const Rows rows = arena_.input_rows(std::ssize(table), std::ssize(table[0]), device_->info().block_bytes);
  for (int i = 0; i < rows.count; ++i) {
    std::vector<float> row = table[i];
    row.resize(rows.stride, NAN);
    device_->write(rows.row(i), std::as_bytes(std::span(row)));
  }
  return rows;
}

Rows BackendTest::upload_input(const Table& table) {
  const Rows raw = upload_rows(table);
  const Rows normed = poisoned_rows(raw.count, raw.width);
  ops_->rms_norm({upload(std::vector<float>(raw.width, 1)), 1e-6F}, raw, normed);
  return normed;
}

Table BackendTest::download(Rows rows) {
  Table table(rows.count, std::vector<float>(rows.width));
  for (int i = 0; i < rows.count; ++i) device_->read(std::as_writable_bytes(std::span(table[i])), rows.row(i));
  return table;
}

Routing BackendTest::upload_logits(const Table& logits) {
  const MoeShape& moe = config_.moe;
  const int rows = static_cast<int>(logits.size());
  return {moe,
          upload_rows(logits),
          moe.experts,
          arena_.take<int32_t>(rows * moe.per_token),
          arena_.take<float>(rows * moe.per_token),
          arena_.take<std::byte>(ops_->group_bytes(moe, rows))};
}

void BackendTest::begin(int rows, std::span<const Segment> segments) {
  const PassSize size{rows, rows};
  ops_->begin(std::get<1>(GetParam()), segments, size,
              arena_.take<std::byte>(ops_->scratch_bytes(operations_of(config_), size)));
}

double relative_error(const std::vector<float>& actual, const std::vector<double>& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

INSTANTIATE_TEST_SUITE_P(Each, BackendTest,
                         testing::Combine(testing::Values("scalar", "neon", "avx2", "avxvnni", "avx512", "amx", "cuda",
                                                          "vulkan"),
                                          testing::Values(Path::kPrompt, Path::kDecode)),
                         [](const auto& info) {
                           return std::get<0>(info.param) +
                                  (std::get<1>(info.param) == Path::kPrompt ? "_prompt" : "_decode");
                         });

}  // namespace sluice
