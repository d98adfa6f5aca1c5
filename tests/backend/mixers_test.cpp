#include <cmath>
#include <numeric>

#include "backend/backend_test.h"
#include "formats/layout/floats.h"
#include "model/state_layout.h"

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
    config_.layers = {{.delta_net = shape}};
    const StateLayout layout(config_);
    PlainDeltaNet plain{shape, noise(shape.conv_taps * shape.channels), noise(shape.value_heads, -1),
                        noise(shape.value_heads, -1), noise(shape.value_size)};
    const int b_start = shape.channels + values;
    DeltaNet net = StateLayout::place(
        {shape, upload(plain.conv), upload(plain.decay_rate), upload(plain.dt_bias), {upload(plain.gains), 1e-6F}},
        shape, layout.layers[0]);
    net.z_start = shape.channels;
    net.b_start = b_start;
    net.a_start = b_start + shape.value_heads;
    const Table rows = noise_table(kTokens, b_start + 2 * shape.value_heads);
    const Rows projected = upload_rows(rows);
    const Rows out = poisoned_rows(kTokens, values);
    const Ref<std::byte> state = upload(std::vector<std::byte>(layout.recurrent_bytes));
    Table drafted;
    for (const auto& [first, count] : {std::pair{0, 1}, {1, 2}, {3, 1}, {4, 40}, {44, 1}}) {
      // Draft tokens get the same results, and leave no trace. The row before them is taken in.
      if (first == 3) {
        const Rows checked = poisoned_rows(1 + kMaxDraftTokens, values);
        begin(checked.count, std::vector<Segment>{{state, {}, first, 0, checked.count, kMaxDraftTokens}});
        ops_->delta_net(net, {0, 1, 0, checked.count}, projected.slice(first, checked.count), checked);
        ops_->copy(checked.slice(0, 1), out.slice(first, 1));
        drafted = download(checked);
        continue;
      }
      begin(count, std::vector<Segment>{{state, {}, first, 0, count}});
      // Nets that are only advanced, each over the same rows in a place of its own, end in the same state.
      if (first == 1) {
        std::vector<std::byte> before(layout.recurrent_bytes), after(before.size()), expected(before.size());
        device_->read(before, state);
        std::vector nets(35, net);
        Table log;
        for (DeltaNet& other : nets) {
          const size_t offset = upload(before).offset - state.offset;
          other.state_offset += offset, other.history_offset += offset;
          log.insert(log.end(), {rows[1], rows[2], rows[&other - nets.data()]});
        }
        ops_->advance_delta_nets(nets, {0, 1, 0, 2}, upload_rows(log).slice(0, 2), 3, poisoned_rows(2, values));
        ops_->delta_net(net, {0, 1, 0, 2}, projected.slice(1, 2), out.slice(1, 2));
        device_->read(expected, state);
        for (const DeltaNet& other : nets) {
          device_->read(after, state + other.state_offset);
          ASSERT_TRUE(after == expected);
        }
        continue;
      }
      ops_->delta_net(net, {0, 1, 0, count}, projected.slice(first, count), out.slice(first, count));
    }
    const Table actual = download(out);
    for (int row = 0; row < kTokens; ++row) ASSERT_LT(relative_error(actual[row], plain.step(rows, row)), 1e-4) << row;
    EXPECT_EQ(drafted, Table(actual.begin() + 3, actual.begin() + 4 + kMaxDraftTokens));
  }
}

Vector turned(Vector head, const std::vector<float>& angles) {
  for (int i = 0, pairs = static_cast<int>(angles.size()) / 2; i < pairs; ++i) {
    const double cosine = angles[i], sine = angles[pairs + i];
    std::tie(head[i], head[i + pairs]) =
        std::pair(head[i] * cosine - head[i + pairs] * sine, head[i + pairs] * cosine + head[i] * sine);
  }
  return head;
}

std::vector<int> positions_between(int first, int last) {
  std::vector<int> positions(last + 1 - first);
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

// A row is the queries with their gates, the keys and the values.
Vector attend(const AttentionShape& shape, const std::vector<float>& gains, const Table& rows, const Table& rotation,
              int row, const std::vector<int>& seen) {
  const int size = shape.head_size;
  const auto rotated = [&](int at, int start) {
    return turned(normalized(part(rows[at], start, size), gains), rotation[at]);
  };
  Vector out;
  for (int head = 0; head < shape.heads; ++head) {
    const int key_start = (2 * shape.heads + head / (shape.heads / shape.kv_heads)) * size;
    const Vector query = rotated(row, 2 * head * size);
    Vector sum(size);
    double total = 0;
    for (const int at : seen) {
      const double weight =
          std::exp(dot(query, rotated(at, key_start)) * (shape.scale > 0 ? shape.scale : 1 / std::sqrt(size)));
      total += weight;
      for (int i = 0; i < size; ++i) sum[i] += weight * rows[at][key_start + shape.kv_heads * size + i];
    }
    for (int i = 0; i < size; ++i) out.push_back(sum[i] / total * sigmoid(rows[row][(2 * head + 1) * size + i]));
  }
  return out;
}

struct AttentionCase {
  AttentionShape shape;
  int rotary_size;
  int tokens;
  KvType type = KvType::kF16;
};

TEST_P(BackendTest, AttendsAcrossPagesAndSpans) {
  constexpr AttentionShape kReal{4, 2, 256, true, true}, kOdd{22, 2, 25, true, true};
  // 4,200 tokens make spans longer than their least on every back end.
  for (const auto& [shape, rotary_size, tokens, type] : {AttentionCase{kReal, 64, 140},
                                                         {kOdd, 6, 140},
                                                         {{1, 1, 16, true, true}, 16, 4200},
                                                         {kReal, 64, 140, KvType::kInt8},
                                                         {{6, 2, 41, true, true}, 6, 140, KvType::kInt8},
                                                         {{4, 2, 64, true, true, true, 0, 1.0F / 64}, 64, 140},
                                                         {{2, 1, 16, true, true, true, 130}, 16, 400},
                                                         {{2, 1, 16, true, true, false, 3}, 16, 400, KvType::kInt8}}) {
    config_.layers = {{.attention = shape}};
    const StateLayout layout(config_, type);
    const std::vector<float> gains = noise(shape.head_size, 1);
    const Norm norm{upload(gains), 1e-6F};
    const int k_start = 2 * shape.heads * shape.head_size;
    const int keys = shape.kv_heads * shape.head_size;
    Attention attention = layout.place({shape, norm, norm}, shape, layout.layers[0]);
    attention.k_start = k_start;
    attention.v_start = k_start + keys;
    const Table rows = noise_table(tokens, k_start + 2 * keys);
    const Table rotation = noise_table(tokens, rotary_size);
    const Rows projected = upload_rows(rows);
    const Rows angles = upload_rows(rotation);
    const Rows out = poisoned_rows(tokens, shape.heads * shape.head_size);
    const Ref<std::byte> kv = upload(std::vector<std::byte>(layout.kv_bytes(tokens)));
    // The rows that are not looked at only store their keys.
    for (const auto& [first, count] : {std::pair{0, 1}, {1, 62}, {63, 70}, {133, tokens - 134}, {tokens - 1, 1}}) {
      const Slice slice{0, 1, 0, count};
      begin(count, std::vector<Segment>{{{}, kv, first, 0, count}});
      if (first == 1 || first == 133) {
        ops_->store_keys(attention, slice, projected.slice(first, count), angles.slice(first, count));
      } else {
        ops_->attention(attention, slice, projected.slice(first, count), angles.slice(first, count),
                        out.slice(first, count));
      }
    }
    const Table actual = download(out);
    for (const auto& [row, segment_end] :
         {std::pair{0, 0}, {63, 132}, {64, 132}, {130, 132}, {tokens - 1, tokens - 1}}) {
      const Vector expected = attend(
          shape, gains, rows, rotation, row,
          positions_between(shape.window ? std::max(0, row + 1 - shape.window) : 0, shape.causal ? row : segment_end));
      // Keys and values are kept to 11 bits, or 7.
      EXPECT_LT(relative_error(actual[row], expected), type == KvType::kF16 ? 2e-3 : 3e-2) << row << " of " << tokens;
    }
  }
}

std::vector<int> chosen_positions(const AttentionShape& shape, const std::vector<float>& gains, const Table& rows,
                                  const Table& rotation, int row) {
  const IndexShape& index = shape.index;
  const int size = index.head_size, blocks = (row + 1) / index.block;
  std::vector<std::pair<double, int>> ranked;  // The best first, and of equals the earliest.
  for (int first = 0; first < blocks * index.block; first += index.block) {
    Vector key(size);
    for (int i = 0; i < index.block * size; ++i)
      key[i % size] += rows[first + i / size][shape.index_k_start() + i % size] / static_cast<double>(index.block);
    key = turned(normalized(key, gains), rotation[first]);
    for (double& value : key) value = from_f16(to_f16(static_cast<float>(value)));
    double score = 0;
    for (int head = 0; head < index.heads; ++head)
      score +=
          std::max(0.0, dot(key, turned(normalized(part(rows[row], shape.index_q_start() + head * size, size), gains),
                                        rotation[row])));
    ranked.emplace_back(-score, first);
  }
  std::ranges::sort(ranked);
  std::vector<int> positions = positions_between(blocks * index.block, row);
  for (int i = 0; i < std::min(blocks, index.chosen_blocks) * index.block; ++i)
    positions.push_back(ranked[i / index.block].second + i % index.block);
  return positions;
}

TEST_P(BackendTest, AttendsToTheBlocksThatTheIndexChooses) {
  const auto indexed = [](int heads, int size, IndexShape index) {
    return AttentionShape{
        .heads = heads, .kv_heads = 1, .head_size = size, .gated = true, .qk_norm = true, .index = index};
  };
  // With one head, half of all blocks tie at zero. 7,000 tokens are more blocks than a GPU ranks at once.
  for (const auto& [shape, rotary_size, tokens, type] : {AttentionCase{indexed(8, 256, {4, 256, 4, 17}), 64, 150},
                                                         {indexed(3, 48, {1, 20, 4, 60}), 6, 300},
                                                         {indexed(2, 48, {5, 24, 16, 4}), 6, 200, KvType::kInt8},
                                                         {indexed(1, 16, {2, 16, 2, 50}), 16, 7000},
                                                         {indexed(1, 16, {2, 16, 2, 600}), 16, 1400}}) {
    config_.layers = {{.attention = shape}};
    const StateLayout layout(config_, type);
    const std::vector<float> gains = noise(shape.head_size, 1), index_gains = noise(shape.index.head_size, 1);
    const Norm norm{upload(gains), 1e-6F}, index_norm{upload(index_gains), 1e-6F};
    const Attention attention =
        layout.place({.q_norm = norm, .k_norm = norm, .index = {index_norm, index_norm}}, shape, layout.layers[0]);
    const Table rows = noise_table(tokens, shape.in_width()), rotation = noise_table(tokens, rotary_size);
    const Rows projected = upload_rows(rows), angles = upload_rows(rotation);
    const Rows out = poisoned_rows(tokens, shape.out_width());
    const Ref<std::byte> ring = upload(std::vector<std::byte>(layout.recurrent_bytes));
    const Ref<std::byte> kv = upload(std::vector<std::byte>(layout.kv_bytes(tokens)));
    const auto start = [&](int first, int count, int draft_tokens = 0) {
      begin(count, std::vector<Segment>{{ring, kv, first, 0, count, draft_tokens}});
      return Slice{0, 1, 0, count};
    };
    // A draft that is rejected leaves nothing behind.
    Table drafted = noise_table(1 + kMaxDraftTokens, shape.in_width()),
          drafted_angles = noise_table(1 + kMaxDraftTokens, rotary_size);
    drafted[0] = rows[tokens - 19], drafted_angles[0] = rotation[tokens - 19];
    for (const auto& [first, count] :
         {std::pair{0, 61}, {61, 12}, {73, tokens - 92}, {tokens - 19, 1}, {tokens - 18, 17}, {tokens - 1, 1}}) {
      if (first == tokens - 19) {
        ops_->store_keys(attention, start(first, 1 + kMaxDraftTokens, kMaxDraftTokens), upload_rows(drafted),
                         upload_rows(drafted_angles));
      } else if (first == 0 || first == 73) {
        ops_->store_keys(attention, start(first, count), projected.slice(first, count), angles.slice(first, count));
      } else {
        ops_->attention(attention, start(first, count), projected.slice(first, count), angles.slice(first, count),
                        out.slice(first, count));
      }
    }
    const Table actual = download(out);
    for (const int row : {61, 70, 71, 72, tokens - 18, tokens - 5, tokens - 3, tokens - 2, tokens - 1}) {
      const Vector expected =
          attend(shape, gains, rows, rotation, row, chosen_positions(shape, index_gains, rows, rotation, row));
      EXPECT_LT(relative_error(actual[row], expected), type == KvType::kF16 ? 2e-3 : 3e-2) << row << " of " << tokens;
    }
  }
}

TEST_P(BackendTest, ConvolvesAlongRows) {
  constexpr int kRows = 3, kWidth = 300, kGroup = 20, kGroups = kWidth / kGroup, kFirst = 7;
  const std::vector<float> base = noise(2 * kWidth);
  const Table kernels = noise_table(kRows, kFirst + 2 * kGroups), in = noise_table(kRows, kWidth);
  const RowConvolution convolution{upload(base), upload_rows(kernels), kFirst, kGroup};
  const Rows out = poisoned_rows(kRows, kWidth);
  begin(kRows);
  for (const Write write : {Write::kSet, Write::kAdd}) ops_->convolve(convolution, upload_rows(in), out, write);
  const Table actual = download(out);
  for (int row = 0; row < kRows; ++row) {
    Vector twice(kWidth);
    for (int i = 0; i < kWidth; ++i) {
      twice[i] = 2 * (base[i] + kernels[row][kFirst + i / kGroup]) * in[row][i];
      if (row > 0) twice[i] += 2 * (base[kWidth + i] + kernels[row][kFirst + kGroups + i / kGroup]) * in[row - 1][i];
    }
    EXPECT_LT(relative_error(actual[row], twice), 1e-6) << row;
  }
}

}  // namespace
}  // namespace sluice
