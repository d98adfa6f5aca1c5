#pragma once

// Runs a test on every kernel table and on each GPU back end, on both paths. The references are plain and in double
// precision.

#include <gtest/gtest.h>

#include <random>
#include <tuple>
#include <vector>

#include "backend/arena.h"
#include "backend/device.h"
#include "formats/layout/config.h"

namespace sluice {

using Table = std::vector<std::vector<float>>;

class BackendTest : public testing::TestWithParam<std::tuple<std::string, Path>> {
 protected:
  void SetUp() override;

  template <class Element>
  Ref<Element> upload(const std::vector<Element>& values) {
    const Ref<Element> target = arena_.take<Element>(values.size());
    device_->write(target, std::as_bytes(std::span(values)));
    return target;
  }

  std::vector<float> noise(size_t count, float mean = 0);
  Table noise_table(int rows, int width);
  // Padding holds NaNs, which no result may show.
  Rows upload_rows(const Table& table);
  Rows poisoned_rows(int count, int width) { return upload_rows(Table(count, std::vector<float>(width, NAN))); }
  // Normalised, since only an operation can give rows their rounded copy.
  Rows upload_input(const Table& table);
  Table download(Rows rows);
  // For the experts of config_. The column after theirs is the shared expert's gate.
  Routing upload_logits(const Table& logits);

  // With scratch for the operations of config_.
  void begin(int rows, std::span<const Segment> segments = {});

  std::unique_ptr<Device> device_;
  Ops* ops_ = nullptr;
  std::unique_ptr<Buffer> buffer_;
  Arena arena_;
  ModelConfig config_{.hidden_size = 2560, .layers = {{.attention = AttentionShape{1, 1, 16}}}};
  std::mt19937 random_{1};
};

// The rms of the difference, over the rms of `expected`.
double relative_error(const std::vector<float>& actual, const std::vector<double>& expected);

}  // namespace sluice
