#include <cmath>

#include "backend/backend_test.h"
#include "model/sequence.h"

namespace sluice {
namespace {

using Vector = std::vector<double>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double dot(const Vector& a, const Vector& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

template <class Values>
Vector part(const Values& values, int start, int size) {
  return {values.begin() + start, values.begin() + start + size};
}

Vector normalized(Vector values, const std::vector<float>& gains) {
  const double rms = std::sqrt(dot(values, values) / static_cast<double>(values.size()) + 1e-6);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= gains[i] / rms;
  return values;
}

struct PlainDeltaNet {
  DeltaNetShape shape;
  std::vector<float> conv, decay_rate, dt_bias, gains;
  std::vector<std::vector<Vector>> states;  // [head][value][key]

  // A row is q, k, v, z, b, a.
  Vector step(const Table& rows, int row) {
    const int keys = shape.key_heads * shape.key_size;
    const int b_start = shape.channels + shape.value_heads * shape.value_size;
    Vector mixed(shape.channels);
    for (int c = 0; c < shape.channels; ++c) {
      for (int age = 0; age < shape.conv_taps && age <= row; ++age)
        mixed[c] += conv[(shape.conv_taps - 1 - age) * shape.channels + c] * rows[row - age][c];
      mixed[c] *= sigmoid(mixed[c]);
    }
    states.resize(shape.value_heads, std::vector(shape.value_size, Vector(shape.key_size)));
    Vector out;
    for (int head = 0; head < shape.value_heads; ++head) {
      const int key_head = shape.tiled_heads ? head % shape.key_heads : head / (shape.value_heads / shape.key_heads);
      const int key_start = key_head * shape.key_size;
      const Vector q = part(mixed, key_start, shape.key_size);
      const Vector k = part(mixed, keys + key_start, shape.key_size);
      const double k_length = std::sqrt(dot(k, k) + 1e-6);
      const double decay =
          std::exp(decay_rate[head] *
                   std::log1p(std::exp(double{rows[row][b_start + shape.value_heads + head]} + dt_bias[head])));
      Vector read;
      for (int v = 0; v < shape.value_size; ++v) {
        Vector& state = states[head][v];
        const double delta = sigmoid(rows[row][b_start + head]) *
                             (mixed[2 * keys + head * shape.value_size + v] - decay * dot(state, k) / k_length);
        for (int i = 0; i < shape.key_size; ++i) state[i] = decay * state[i] + delta * k[i] / k_length;
        read.push_back(dot(state, q) / std::sqrt((dot(q, q) + 1e-6) * shape.key_size));
      }
      for (const double value : normalized(read, gains)) {
        const double z = rows[row][shape.channels + out.size()];
        out.push_back(value * z * sigmoid(z));
      }
    }
    return out;
  }
};

TEST_P(BackendTest, RunsTheDeltaRuleAcrossSegments) {
  for (DeltaNetShape shape :
       {DeltaNetShape{2, 4, 128, 128, 4}, DeltaNetShape{3, 9, 21, 43, 3, 0, true}, DeltaNetShape{1, 1, 200, 150, 8}}) {
    constexpr int kTokens = 45;
    const int values = shape.value_heads * shape.value_size;
    shape.channels = 2 * shape.key_heads * shape.key_size + values;
    config_.delta_net = shape;
    config_.layers = {{.delta_net = true}};
    const StateLayout layout(config_);
    PlainDeltaNet plain{shape, noise(shape.conv_taps * shape.channels), noise(shape.value_heads, -1),
                        noise(shape.value_heads, -1), noise(shape.value_size)};
    const int b_start = shape.channels + values;
    const DeltaNet net{shape,
                       upload(plain.conv),
                       upload(plain.decay_rate),
                       upload(plain.dt_bias),
                       {upload(plain.gains), 1e-6F},
                       shape.channels,
                       b_start,
                       b_start + shape.value_heads,
                       layout.state_tiles,
                       0,
                       layout.delta_state_bytes};
    const Table rows = noise_table(kTokens, b_start + 2 * shape.value_heads);
    const Rows projected = upload_rows(rows);
    const Rows out = poisoned_rows(kTokens, values);
    std::byte* state = upload(std::vector<std::byte>(layout.recurrent_bytes));
    for (const auto& [first, count] : {std::pair{0, 1}, {1, 2}, {3, 41}, {44, 1}}) {
      begin(count, std::vector<Segment>{{state, nullptr, first, 0, count}});
      backend_->delta_net(net, {0, 1, 0, count}, projected.slice(first, count), out.slice(first, count));
    }
    const Table actual = download(out);
    for (int row = 0; row < kTokens; ++row) ASSERT_LT(relative_error(actual[row], plain.step(rows, row)), 1e-4) << row;
  }
}

// A row is the queries with their gates, the keys and the values.
Vector attend(const AttentionShape& shape, const std::vector<float>& gains, const Table& rows, const Table& rotation,
              int row) {
  const int size = shape.head_size;
  const auto rotated = [&](int at, int start) {
    Vector head = normalized(part(rows[at], start, size), gains);
    for (int i = 0, pairs = shape.rotary_size / 2; i < pairs; ++i) {
      const double cosine = rotation[at][i], sine = rotation[at][pairs + i];
      std::tie(head[i], head[i + pairs]) =
          std::pair(head[i] * cosine - head[i + pairs] * sine, head[i + pairs] * cosine + head[i] * sine);
    }
    return head;
  };
  Vector out;
  for (int head = 0; head < shape.heads; ++head) {
    const int key_start = (2 * shape.heads + head / (shape.heads / shape.kv_heads)) * size;
    const Vector query = rotated(row, 2 * head * size);
    Vector sum(size);
    double total = 0;
    for (int at = 0; at <= row; ++at) {
      const double weight = std::exp(dot(query, rotated(at, key_start)) / std::sqrt(size));
      total += weight;
      for (int i = 0; i < size; ++i) sum[i] += weight * rows[at][key_start + shape.kv_heads * size + i];
    }
    for (int i = 0; i < size; ++i) out.push_back(sum[i] / total * sigmoid(rows[row][(2 * head + 1) * size + i]));
  }
  return out;
}

TEST_P(BackendTest, AttendsAcrossPagesAndSpans) {
  // The last length makes spans longer than their least on every back end.
  for (const auto& [shape, tokens] : {std::pair{AttentionShape{4, 2, 256, 64, true, true}, 140},
                                      {{22, 2, 25, 6, true, true}, 140},
                                      {{1, 1, 16, 16, true, true}, 4200}}) {
    config_.attention = shape;
    config_.layers = {{}};
    const StateLayout layout(config_);
    const std::vector<float> gains = noise(shape.head_size, 1);
    const Norm norm{upload(gains), 1e-6F};
    const int k_start = 2 * shape.heads * shape.head_size;
    const int keys = shape.kv_heads * shape.head_size;
    const Attention attention{
        shape, norm, norm, k_start, k_start + keys, layout.padded_head_size, 0, layout.page_bytes};
    const Table rows = noise_table(tokens, k_start + 2 * keys);
    const Table rotation = noise_table(tokens, shape.rotary_size);
    const Rows projected = upload_rows(rows);
    const Rows angles = upload_rows(rotation);
    const Rows out = poisoned_rows(tokens, shape.heads * shape.head_size);
    std::byte* kv = upload(std::vector<std::byte>(layout.kv_bytes(tokens)));
    for (const auto& [first, count] : {std::pair{0, 63}, {63, tokens - 64}, {tokens - 1, 1}}) {
      begin(count, std::vector<Segment>{{nullptr, kv, first, 0, count}});
      backend_->attention(attention, {0, 1, 0, count}, projected.slice(first, count), angles.slice(first, count),
                          out.slice(first, count));
    }
    const Table actual = download(out);
    // Keys and values are kept to 11 bits.
    for (const int row : {0, 63, 64, 128, tokens - 1})
      EXPECT_LT(relative_error(actual[row], attend(shape, gains, rows, rotation, row)), 2e-3) << row;
  }
}

}  // namespace
}  // namespace sluice
