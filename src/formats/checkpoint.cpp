#include "formats/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "formats/converting_source.h"
#include "formats/floats.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"

namespace sluice {
namespace {

struct RowRun {
  int64_t first;
  int count;
};

// Where a matrix's rows lie. Stacked experts count as one tall matrix.
struct StoredMatrix {
  const StoredTensor* weights = nullptr;
  const StoredTensor* scales = nullptr;
  const StoredTensor* biases = nullptr;
  Format format;
  std::vector<RowRun> runs;
};

using StoredExpert = std::array<StoredMatrix, 3>;  // Gate, up, down.

[[noreturn]] void reject(const StoredTensor& tensor, const std::string& problem) {
  fail("{}: the tensor {} {}", tensor.file->name(), tensor.name, problem);
}

void expect_shape(const StoredTensor& tensor, const std::vector<int64_t>& shape) {
  if (tensor.shape == shape) return;
  reject(tensor, fmt::format("has the shape [{}], but config.json calls for [{}]", fmt::join(tensor.shape, ", "),
                             fmt::join(shape, ", ")));
}

FloatType float_type(const StoredTensor& tensor) {
  if (tensor.type == "F32") return FloatType::kF32;
  if (tensor.type == "F16") return FloatType::kF16;
  if (tensor.type == "BF16") return FloatType::kBF16;
  reject(tensor,
         fmt::format("has the type {}; BF16, F16, F32 and MLX's affine quantisation are supported", tensor.type));
}

// Copies rows [first, first + count) of the runs, taken as one list.
void read_rows(const StoredTensor& tensor, const std::vector<RowRun>& runs, size_t row_bytes, int first, int count,
               std::byte* out) {
  for (const RowRun& run : runs) {
    if (const int taken = std::min(count, run.count - first); taken > 0) {
      tensor.file->read(tensor.offset + (run.first + first) * row_bytes, {out, taken * row_bytes});
      out += taken * row_bytes;
      count -= taken;
    }
    first = std::max(0, first - run.count);
  }
}

void read_panels(const StoredMatrix& stored, const Matrix& matrix, int first, int count, std::byte* out) {
  thread_local std::vector<std::byte> plain;
  const size_t weight_bytes = plain_weight_bytes(matrix);
  const size_t scale_bytes = plain_scale_bytes(matrix);
  plain.resize(std::max({plain.size(), kMiB, count * (weight_bytes + 2 * scale_bytes)}));
  std::byte* scales = plain.data() + count * weight_bytes;
  std::byte* biases = scales + count * scale_bytes;
  read_rows(*stored.weights, stored.runs, weight_bytes, first, count, plain.data());
  if (stored.scales) {
    read_rows(*stored.scales, stored.runs, scale_bytes, first, count, scales);
    read_rows(*stored.biases, stored.runs, scale_bytes, first, count, biases);
  }
  interleave_rows(matrix, {plain.data(), scales, biases}, count, out);
}

class Checkpoint final : public ConvertingSource {
 public:
  explicit Checkpoint(const std::shared_ptr<const FileSet>& files)
      : ConvertingSource(files, read_model_config(*files)),
        config_json_(read_json_file<SortedJson>(*files, "config.json")),
        quantization_(find_quantization()),
        stored_(*files),
        prefix_(find_prefix()),
        gain_shift_(find_gain_shift()) {
    for (Tensor& tensor : tensors_) {
      if (tensor.is_vector) {
        find_vector(tensor);
      } else {
        const StoredMatrix& stored = matrices_[tensor.name] = find_dense_matrix(tensor);
        tensor.matrix = make_matrix(stored.format, tensor.matrix.rows, tensor.matrix.columns);
      }
    }
    for (size_t layer = 0; layer < config_.layers.size(); ++layer) {
      if (config_.layers[layer].routed) expert_layouts_[layer] = find_expert_layout(static_cast<int>(layer));
    }
  }

 private:
  void convert_rows(const Tensor& tensor, RowRange rows, std::byte* panels) const override {
    read_panels(matrices_.at(tensor.name), rows.matrix, rows.first, rows.count, panels);
  }

  void convert_rows(ExpertMatrix which, RowRange rows, std::byte* panels) const override {
    read_panels(find_expert(which.layer, which.expert)[which.part], rows.matrix, rows.first, rows.count, panels);
  }

  JsonFields find_quantization() const {
    const JsonFields top(config_json_, files_->describe("config.json"));
    JsonFields settings = top.object(top.has("quantization") ? "quantization" : "quantization_config");
    if (const std::string method = settings.text("quant_method", "mlx"); method != "mlx") {
      fail("{}: the quantisation method '{}' is not supported; use a BF16 or MLX checkpoint", top.file(), method);
    }
    return settings;
  }

  std::string find_prefix() const {
    for (const char* prefix : {"model.language_model.", "language_model.model.", "language_model.", ""}) {
      if (stored_.find(fmt::format("{}layers.0.input_layernorm.weight", prefix))) return prefix;
    }
    return "model.";
  }

  // MLX adds the 1 to the norms in the same step that turns the conv weight from [C, 1, taps] to [C, taps, 1].
  float find_gain_shift() const {
    if (!config_.hybrid_family) return 0;
    const auto delta_layer = std::ranges::find(config_.layers, true, &LayerKind::delta_net);
    if (delta_layer == config_.layers.end() || config_.delta_net.conv_taps == 1)
      return stored_.written_by_mlx() ? 0 : 1;
    const StoredTensor& conv = stored_.get(
        fmt::format("{}layers.{}.linear_attn.conv1d.weight", prefix_, delta_layer - config_.layers.begin()));
    return !conv.shape.empty() && conv.shape.back() == 1 ? 0 : 1;
  }

  const StoredTensor& find_vector(const Tensor& tensor) const {
    std::string name = prefix_ + tensor.name;
    if (name.ends_with("decay_rate")) {
      name = name.substr(0, name.rfind('.')) + ".A_log";
    } else if (!name.ends_with("dt_bias")) {
      name += ".weight";
    }
    const StoredTensor& stored = stored_.get(name);
    float_type(stored);
    const int64_t length = tensor.matrix.columns;
    const int64_t taps = tensor.matrix.rows;
    if (!tensor.name.ends_with("conv1d")) {
      expect_shape(stored, {length});
    } else if (stored.shape != std::vector<int64_t>{length, taps, 1}) {
      expect_shape(stored, {length, 1, taps});
    }
    return stored;
  }

  std::vector<float> convert_vector(const Tensor& tensor) const override {
    const StoredTensor& stored = find_vector(tensor);
    std::vector<std::byte> bytes(stored.bytes);
    stored.file->read(stored.offset, bytes);
    const FloatType type = float_type(stored);
    const bool is_rate = tensor.name.ends_with("decay_rate");
    const bool is_shifted = tensor.name.ends_with("norm") && !tensor.name.ends_with("linear_attn.norm");
    const size_t rows = tensor.matrix.rows;
    std::vector<float> values(rows * tensor.matrix.columns);
    for (size_t i = 0; i < values.size(); ++i) {
      const float value = load_float(type, bytes.data(), i);
      values[i % rows * tensor.matrix.columns + i / rows] =
          is_rate ? -static_cast<float>(std::exp(double{value})) : value + (is_shifted ? gain_shift_ : 0);
    }
    return values;
  }

  // `leading` is the stored shape less its last axis.
  StoredMatrix find_matrix(const std::string& name, std::vector<int64_t> leading, int columns,
                           std::vector<RowRun> runs) const {
    const auto shape = [&](int64_t last) {
      std::vector<int64_t> whole = leading;
      whole.push_back(last);
      return whole;
    };
    const StoredTensor* bare = stored_.find(name);
    StoredMatrix matrix{.weights = bare ? bare : &stored_.get(name + ".weight"), .runs = std::move(runs)};
    if (matrix.weights->type != "U32") {
      matrix.format = {float_type(*matrix.weights)};
      expect_shape(*matrix.weights, shape(columns));
      return matrix;
    }
    const JsonFields own = quantization_[name].is_object() ? quantization_.object(name) : quantization_;
    if (const std::string mode = own.text("mode", quantization_.text("mode", "affine")); mode != "affine") {
      reject(*matrix.weights, fmt::format("uses the quantisation mode '{}'; only 'affine' is supported", mode));
    }
    matrix.scales = &stored_.get(name + ".scales");
    matrix.biases = &stored_.get(name + ".biases");
    Format& format = matrix.format;
    format.type = float_type(*matrix.scales);
    format.bits = (own.has("bits") ? own : quantization_).integer("bits", 1, 32);
    format.group = (own.has("group_size") ? own : quantization_).integer("group_size", 1, 1 << 16);
    if (!format.has_kernels() || columns % format.group != 0) {
      reject(*matrix.weights,
             fmt::format("has {} bits in groups of {} over {} columns; 2 to 6 and 8 bits in whole groups "
                         "of 32, 64 and 128 are supported",
                         format.bits, format.group, columns));
    }
    if (matrix.biases->type != matrix.scales->type) reject(*matrix.biases, "has another type than its scales");
    expect_shape(*matrix.weights, shape(columns * format.bits / 32));
    expect_shape(*matrix.scales, shape(columns / format.group));
    expect_shape(*matrix.biases, matrix.scales->shape);
    return matrix;
  }

  StoredMatrix find_dense_matrix(const Tensor& tensor) const {
    const int rows = tensor.matrix.rows;
    if (config_.model_type == "qwen3_next" && tensor.name.find("in_proj_") != std::string::npos) {
      return find_interleaved_projection(tensor.name);
    }
    std::string name = prefix_ + tensor.name;
    if (tensor.name == "lm_head")
      name = stored_.find("language_model.lm_head.weight") ? "language_model.lm_head" : "lm_head";
    return find_matrix(name, {rows}, tensor.matrix.columns, {{0, rows}});
  }

  // Qwen3-Next stores [q | k | v | z] and [b | a] of each key head in turn.
  StoredMatrix find_interleaved_projection(const std::string& name) const {
    const DeltaNetShape& shape = config_.delta_net;
    const size_t part_at = name.rfind('_') + 1;
    const std::string part = name.substr(part_at);
    const bool is_gate = part == "a" || part == "b";
    const int heads = shape.value_heads / shape.key_heads;
    const int values = heads * shape.value_size;
    const std::string letters = is_gate ? "ba" : "qkvz";
    const std::vector<int> sizes =
        is_gate ? std::vector{heads, heads} : std::vector{shape.key_size, shape.key_size, values, values};
    const int64_t period = is_gate ? 2 * heads : 2 * (shape.key_size + values);
    std::vector<RowRun> runs;
    int start = 0;
    for (size_t i = 0; i < letters.size(); start += sizes[i++]) {
      if (part.find(letters[i]) == std::string::npos) continue;
      for (int head = 0; head < shape.key_heads; ++head) runs.push_back({head * period + start, sizes[i]});
    }
    return find_matrix(prefix_ + name.substr(0, part_at) + letters, {shape.key_heads * period}, config_.hidden_size,
                       std::move(runs));
  }

  StoredExpert find_expert(int layer, int64_t expert) const {
    const std::string mlp = fmt::format("{}layers.{}.mlp.", prefix_, layer);
    const int experts = config_.moe.experts;
    const int hidden = config_.hidden_size;
    const int width = config_.moe.width;
    const auto stacked = [&](const std::string& name, int rows, int columns, int parts = 1, int part = 0) {
      return find_matrix(mlp + name, {experts, int64_t{parts} * rows}, columns,
                         {{(expert * parts + part) * rows, rows}});
    };
    const auto single = [&](const char* name, int rows, int columns) {
      return find_matrix(fmt::format("{}experts.{}.{}", mlp, expert, name), {rows}, columns, {{0, rows}});
    };
    if (stored_.find(mlp + "switch_mlp.gate_proj.weight")) {
      return {stacked("switch_mlp.gate_proj", width, hidden), stacked("switch_mlp.up_proj", width, hidden),
              stacked("switch_mlp.down_proj", hidden, width)};
    }
    if (stored_.find(mlp + "experts.gate_up_proj")) {
      return {stacked("experts.gate_up_proj", width, hidden, 2, 0),
              stacked("experts.gate_up_proj", width, hidden, 2, 1), stacked("experts.down_proj", hidden, width)};
    }
    return {single("gate_proj", width, hidden), single("up_proj", width, hidden), single("down_proj", hidden, width)};
  }

  ExpertLayout find_expert_layout(int layer) const {
    const StoredExpert first = find_expert(layer, 0);
    for (int expert = 1; expert < config_.moe.experts; ++expert) {
      const StoredExpert other = find_expert(layer, expert);
      if (other[0].weights == first[0].weights) break;  // They are stacked, so the first speaks for all.
      for (size_t i = 0; i < first.size(); ++i) {
        if (other[i].format != first[i].format)
          reject(*other[i].weights, "has another type than its layer's first expert");
      }
    }
    return ExpertLayout::make(config_, first[0].format, first[1].format, first[2].format);
  }

  SortedJson config_json_;
  JsonFields quantization_;
  Safetensors stored_;
  std::string prefix_;
  float gain_shift_;
  std::map<std::string, StoredMatrix> matrices_;
};

}  // namespace

std::unique_ptr<ModelSource> open_checkpoint(const std::shared_ptr<const FileSet>& files) {
  return std::make_unique<Checkpoint>(files);
}

}  // namespace sluice
