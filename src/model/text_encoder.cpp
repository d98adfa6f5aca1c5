#include "model/text_encoder.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/encoder/text_attention.h"
#include "base/os/system.h"
#include "base/region.h"
#include "model/embedding.h"
#include "model/encoder_weights.h"

namespace sluice {
namespace {

using encoder::Finish;

// Enough to keep the weights' traffic small beside the arithmetic, and short enough that a query waits little.
constexpr int kEncoderBatchRows = 768;

// The weights, and a batch's activations.
struct EncoderMemory {
  EncoderMemory(const ModelSource& source, TextEncoder::Limits limits, raw::Arena& arena,
                const encoder::Machine* machine)
      : shape(source.config().encoder.value()),
        hidden(source.config().hidden_size),
        rows(std::max(kEncoderBatchRows, limits.context)),
        weights(source, arena, machine),
        attention(arena, shape.heads, hidden / shape.heads, limits.context, limits.threads),
        x(arena.rows(rows, hidden)),
        queries(arena.rows(rows, hidden)),
        keys(arena.rows(rows, hidden)),
        values(arena.rows(rows, hidden)),
        mixed(arena.rows(rows, hidden)),
        wide(arena.rows(rows, shape.mlp_width)),
        rounded(encoder::take_rounded_rows(arena, rows, hidden)),
        rounded_wide(encoder::take_rounded_rows(arena, rows, shape.mlp_width)) {}

  static size_t bytes(const ModelSource& source, TextEncoder::Limits limits) {
    raw::Arena arena;
    const EncoderMemory measured(source, limits, arena, nullptr);
    return round_up(arena.used(), HostRegion::kGranule);
  }

  EncoderShape shape;
  int hidden, rows;
  EncoderWeights weights;
  encoder::TextAttention attention;
  raw::Rows x, queries, keys, values, mixed, wide;
  encoder::RoundedRows rounded, rounded_wide;
};

std::byte* filled_with_zeros(HostRegion& region, size_t bytes) {
  region.resize(bytes);
  std::fill_n(region.data(), bytes, std::byte{0});
  return region.data();
}

std::vector<float> pool_rows(Pooling pooling, raw::Rows text) {
  const float* start = text.row(pooling == Pooling::kLastToken ? text.count - 1 : 0);
  std::vector<float> pooled(start, start + text.width);
  if (pooling == Pooling::kFirstToken || pooling == Pooling::kLastToken) return pooled;
  for (int row = 1; row < text.count; ++row) {
    const float* values = text.row(row);
    for (int i = 0; i < text.width; ++i)
      pooled[i] = pooling == Pooling::kMax ? std::max(pooled[i], values[i]) : pooled[i] + values[i];
  }
  if (pooling == Pooling::kMean) {
    for (float& sum : pooled) sum /= static_cast<float>(text.count);
  }
  return pooled;
}

}  // namespace

class TextEncoder::Implementation {
 public:
  Implementation(const ModelSource& source, Limits limits, size_t bytes)
      : config_(source.config()),
        pool_(limits.threads),
        machine_{encoder::choose_kernels(environment("SLUICE_ISA")), pool_},
        tokens_(source, kEmbeddingName, EmbeddingPlace::kOwnCopy),
        region_(bytes),
        arena_(filled_with_zeros(region_, bytes)),
        memory_(source, limits, arena_, &machine_) {}

  int batch_rows() const { return memory_.rows; }

  std::vector<std::vector<float>> run(std::span<const EncoderInput* const> inputs) {
    ends_.clear();
    rows_ = 0;
    for (const EncoderInput* input : inputs) ends_.push_back(rows_ += static_cast<int>(input->tokens.size()));
    if (rows_ > memory_.rows) throw std::logic_error("a batch has more tokens than the encoder's memory holds");
    write_inputs(inputs);
    for (const EncoderWeights::Layer& layer : memory_.weights.layers) run_layer(layer);

    const RetrievalSpec& spec = config_.retrieval.value();
    std::vector<std::vector<float>> results;
    for (int first = 0; const int end : ends_) {
      results.push_back(pool_rows(spec.pooling, memory_.x.slice(first, end - first)));
      first = end;
    }
    if (spec.reranks) classify(results);
    return results;
  }

 private:
  void write_inputs(std::span<const EncoderInput* const> inputs) {
    const EncoderWeights& weights = memory_.weights;
    pool_.run(rows_, [&](int row) {
      const size_t text = std::ranges::upper_bound(ends_, row) - ends_.begin();
      const int position = row - (text == 0 ? 0 : ends_[text - 1]);
      float* x = memory_.x.row(row);
      tokens_.look_up(inputs[text]->tokens[position], x);
      const float* type = weights.token_types.row(static_cast<size_t>(position) >= inputs[text]->second_text ? 1 : 0);
      const float* place = weights.positions.row(position);
      for (int i = 0; i < memory_.hidden; ++i) x[i] += type[i] + place[i];
    });
    norm(weights.input_norm);
  }

  // Begins and ends with the rounded copy of x up to date.
  void run_layer(const EncoderWeights::Layer& layer) {
    const EncoderMemory& at = memory_;
    linear(layer.query, at.rounded, at.queries);
    linear(layer.key, at.rounded, at.keys);
    linear(layer.value, at.rounded, at.values);
    at.attention.attend(machine_, at.queries, at.keys, at.values, ends_, at.mixed);
    linear(layer.attention_out, round(at.mixed, at.rounded), at.x, Finish::kAdd);
    norm(layer.attention_norm);
    linear(layer.up, at.rounded, at.wide, at.shape.has_exact_gelu ? Finish::kExactGelu : Finish::kGelu);
    linear(layer.down, round(at.wide, at.rounded_wide), at.x, Finish::kAdd);
    norm(layer.output_norm);
  }

  // Replaces each pooled state by its logit.
  void classify(std::vector<std::vector<float>>& results) {
    const EncoderMemory& at = memory_;
    rows_ = static_cast<int>(results.size());
    for (int row = 0; row < rows_; ++row) std::ranges::copy(results[row], at.x.row(row));
    linear(at.weights.pooler, round(at.x, at.rounded), at.mixed);
    for (int row = 0; row < rows_; ++row) {
      for (float& value : std::span(at.mixed.row(row), at.hidden)) value = std::tanh(value);
    }
    linear(at.weights.classifier, round(at.mixed, at.rounded), at.x);
    for (int row = 0; row < rows_; ++row) results[row] = {*at.x.row(row)};
  }

  const encoder::RoundedRows& round(raw::Rows rows, const encoder::RoundedRows& out) {
    for_each_row([&](int row) { round_row(rows, row, out); });
    return out;
  }

  void round_row(raw::Rows rows, int row, const encoder::RoundedRows& out) const {
    out.scales[row] = machine_.kernels.round_row(rows.row(row), rows.width, encoder::rows_from(out, row).codes);
  }

  void norm(const EncoderWeights::Norm& weights) {
    for_each_row([&](int row) {
      float* x = memory_.x.row(row);
      machine_.kernels.layer_norm(x, memory_.hidden, weights.gain, weights.bias, config_.norm_epsilon, x);
      round_row(memory_.x, row, memory_.rounded);
    });
  }

  void linear(const EncoderWeights::Linear& weights, const encoder::RoundedRows& in, raw::Rows out,
              Finish finish = Finish::kSet) const {
    encoder::multiply(machine_, {in, rows_, weights.weights, weights.panels, weights.bias, finish, out.values,
                                 static_cast<size_t>(out.stride)});
  }

  // One row is less work than claiming a task.
  void for_each_row(FunctionRef<void(int)> step) {
    constexpr int kRowsInTask = 16;
    pool_.run(divide_up(rows_, kRowsInTask), [&](int task) {
      for (int row = task * kRowsInTask; row < std::min(rows_, (task + 1) * kRowsInTask); ++row) step(row);
    });
  }

  const ModelConfig& config_;
  ThreadPool pool_;
  encoder::Machine machine_;
  Embedding tokens_;
  HostRegion region_;
  raw::Arena arena_;
  EncoderMemory memory_;
  // Of the batch that is running.
  std::vector<int> ends_;
  int rows_ = 0;
};

size_t TextEncoder::bytes(const ModelSource& source, Limits limits) {
  return EncoderMemory::bytes(source, limits) + round_up(source.tensor(kEmbeddingName).bytes(), HostRegion::kGranule);
}

TextEncoder::TextEncoder(const ModelSource& source, Limits limits)
    : implementation_(std::make_unique<Implementation>(source, limits, EncoderMemory::bytes(source, limits))) {}

TextEncoder::~TextEncoder() = default;

int TextEncoder::batch_rows() const { return implementation_->batch_rows(); }

std::vector<std::vector<float>> TextEncoder::run(std::span<const EncoderInput* const> inputs) {
  return implementation_->run(inputs);
}

}  // namespace sluice
