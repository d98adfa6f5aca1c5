#include <cmath>

#include "backend/backend_test.h"
#include "support/random_matrix.h"

namespace sluice {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

std::vector<double> times(const RandomMatrix& weights, const std::vector<double>& input) {
  std::vector<double> out(weights.matrix.rows);
  for (size_t i = 0; i < weights.values.size(); ++i)
    out[i / input.size()] += weights.values[i] * input[i % input.size()];
  return out;
}

struct PlainGate {
  // Returns the gated mean, and adds that to the streams with the gate's weights.
  std::vector<double> read_and_write(std::vector<double>& streams) const {
    std::vector<double> normed(streams.size()), mean(shape.width);
    for (size_t first = 0; first < streams.size(); first += shape.width) {
      double squares = 0;
      for (int i = 0; i < shape.width; ++i) squares += streams[first + i] * streams[first + i];
      for (size_t i = first; i < first + shape.width; ++i)
        normed[i] = streams[i] / std::sqrt(squares / shape.width + 1e-6) * gains[i] / shape.count;
    }
    std::vector<double> hidden = times(down, normed);
    for (double& value : hidden) value *= logistic(value);
    const std::vector<double> logits = times(up, hidden), weights = times(inject, normed);
    for (size_t i = 0; i < streams.size(); ++i) mean[i % shape.width] += logistic(logits[i]) * normed[i];
    for (size_t i = 0; i < streams.size(); ++i)
      streams[i] += 2 * logistic(weights[i / shape.width]) * mean[i % shape.width];
    return mean;
  }

  StreamsShape shape;
  std::vector<float> gains;
  RandomMatrix down, inject, up;
};

// Within a recording, a GPU joins the write to the next read.
TEST_P(BackendTest, ReadsAndWritesStreamsAndEachRowAlone) {
  const int tokens = std::get<Path>(GetParam()) == Path::kPrompt ? 35 : 3;  // More than a tile of a GPU's.
  const std::pair<StreamsShape, Format> cases[] = {{{4, 320, 320}, {FloatType::kBF16, 4, 64}},
                                                   {{3, 576, 96}, {FloatType::kF16, 8, 32, Scheme::kSymmetric}},
                                                   {{2, 256, 384}, {FloatType::kBF16, 4, 64}},
                                                   {{2, 3136, 32}, {FloatType::kF16, 4, 32, Scheme::kSymmetric}},
                                                   {{2, 128, 64}, {FloatType::kBF16, 5, 64}}};
  for (const auto& [shape, format] : cases) {
    SCOPED_TRACE(format.name());
    const int width = shape.joined_width();
    PlainGate plain{shape,
                    noise(width),
                    {format, shape.rank, width, 1},
                    {format, shape.count, width, 2},
                    {format, width, shape.rank, 3}};
    for (float& gain : plain.gains) gain *= 0.05F;
    const auto on_device = [&](const RandomMatrix& one) { return WeightMatrix{one.matrix, upload(one.panels)}; };
    const StreamGate gate{shape,
                          {upload(plain.gains), 1e-6F},
                          Projection::of({on_device(plain.down), on_device(plain.inject)}),
                          Projection::of({on_device(plain.up)})};
    config_.streams = shape;
    begin(tokens);
    const auto run = [&](const Table& table) {
      const int rows = static_cast<int>(table.size());
      const Rows streams = upload_rows(table).with(Precision::kFine), gates = poisoned_rows(rows, shape.gates_width());
      const Rows first = poisoned_rows(rows, shape.width), second = poisoned_rows(rows, shape.width);
      ops_->replay(std::array{width, rows}, [&] {
        ops_->read_streams(gate, streams, gates, first);
        ops_->write_streams(shape, first, gates, streams);
        ops_->read_streams(gate, streams, gates, second);
      });
      return std::pair{download(streams), download(second)};
    };
    const Table start = noise_table(tokens, width);
    const auto [streams, means] = run(start);
    for (int row = 0; row < tokens; ++row) {
      std::vector<double> expected(start[row].begin(), start[row].end());
      plain.read_and_write(expected);
      EXPECT_LT(relative_error(streams[row], expected), 1e-4);
      EXPECT_LT(relative_error(means[row], plain.read_and_write(expected)), 1e-3);
    }
    EXPECT_EQ(run({start[2]}).second[0], means[2]);
  }
}

}  // namespace
}  // namespace sluice
