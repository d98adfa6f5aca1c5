#include "formats/checkpoint/checkpoint.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "families/model_config.h"
#include "formats/checkpoint/safetensors.h"
#include "formats/checkpoint/sentence_modules.h"
#include "formats/checkpoint/stored_matrix.h"
#include "formats/checkpoint/stored_mtp_head.h"
#include "formats/checkpoint/stored_table.h"
#include "formats/checkpoint/stored_tower.h"
#include "formats/layout/converting_source.h"
#include "formats/layout/package_files.h"

namespace sluice {
namespace {

struct FoundMatrix : StoredMatrix {
  std::optional<LowRankUpdate> update;

  Format converted_format() const { return update ? merged_format(format) : format; }
};

// MLX adds the 1 to the norms in the same step that turns the conv weight from [C, 1, taps] to [C, taps, 1].
float find_gain_shift(const ModelConfig& config, const Safetensors& stored) {
  if (!config.stores_gains_less_one) return 0;
  if (!config.mark_of_gains_less_one.empty())
    return stored.table.holds(stored.table.text_prefix() + config.mark_of_gains_less_one) ? 1 : 0;
  const auto tensor = std::ranges::find(config.tensors, Tensor::Role::kConvolution, &Tensor::role);
  if (tensor == config.tensors.end() || tensor->matrix.rows == 1) return stored.written_by_mlx ? 0 : 1;
  const StoredTensor& conv = stored.table.get(stored.table.text_prefix() + tensor->checkpoint.back().name);
  return !conv.shape.empty() && conv.shape.back() == 1 ? 0 : 1;
}

std::vector<RowRun> runs_of(const RowMap& stored_row, int rows) {
  if (!stored_row) return {{0, rows}};
  std::vector<RowRun> runs;
  for (int row = 0; row < rows; ++row) {
    if (runs.empty() || stored_row(row) != runs.back().first + runs.back().count) runs.push_back({stored_row(row), 0});
    ++runs.back().count;
  }
  return runs;
}

class Checkpoint final : public ConvertingSource {
 public:
  Checkpoint(std::shared_ptr<const FileSet> files, ModelConfig config, TensorTable table, Conventions conventions)
      : ConvertingSource(std::move(files), std::move(config)),
        stored_(std::move(table)),
        conventions_(std::move(conventions)),
        prefix_(conventions_.prefix.value_or(stored_.text_prefix())) {
    for (Tensor& tensor : tensors_) {
      if (tensor.is_vector) {
        find_vector(tensor);
      } else if (tensor.role == Tensor::Role::kNgrams) {
        if (!table_) table_.emplace(stored_, conventions_.quantization, prefix_, tensor, config_.ngrams);
        tensor.matrix = make_matrix(table_->format(), tensor.matrix.rows, tensor.matrix.columns);
      } else {
        const FoundMatrix& stored = matrices_[tensor.name] = find_dense_matrix(tensor);
        tensor.matrix = make_matrix(stored.converted_format(), tensor.matrix.rows, tensor.matrix.columns);
      }
    }
    for (size_t layer = 0; layer < config_.layers.size(); ++layer) {
      if (config_.layers[layer].routed) expert_layouts_[layer] = find_expert_layout(static_cast<int>(layer));
    }
    allow_direct_reads();
    if (conventions_.adapter) conventions_.adapter->refuse_unused_tensors();
    if (config_.role != ModelRole::kModel) return;
    tower_problem_ = describe_failure([&] {
      if (conventions_.name_tower) conventions_.name_tower(stored_);
      stored_tower_ = StoredTower::find(stored_, conventions_.quantization);
      if (stored_tower_)
        add_tower([&](const TowerShape& shape, Tensor& tensor) { stored_tower_->locate(shape, tensor); });
    });
  }

  std::unique_ptr<ModelSource> open_drafter() const override {
    if (conventions_.open_drafter) return conventions_.open_drafter();
    return config_.role == ModelRole::kModel ? open_mtp_head(*this, stored_, conventions_) : nullptr;
  }

  std::optional<StoredRow> locate_row(const Tensor& part, int row) const override {
    std::optional<StoredRows> rows = table_.value().locate(part.matrix, part.first_row + row);
    return rows ? std::optional(StoredRow{*std::move(rows)}) : std::nullopt;
  }

 private:
  void convert_rows(const Tensor& tensor, RowRange rows, std::byte* panels) const override {
    if (tensor.part != Tensor::Part::kVision && tensor.role != Tensor::Role::kNgrams)
      return convert(matrices_.at(tensor.name), rows, panels);
    const std::optional<WeightError> error =
        tensor.part == Tensor::Part::kVision
            ? stored_tower_.value().convert_panels(tensor, rows.first, rows.count, panels)
            : table_.value().convert(rows.matrix, tensor.first_row + rows.first, rows.count, panels);
    if (error) note_requantized(*error);
  }

  void convert_rows(ExpertMatrix which, RowRange rows, std::byte* panels) const override {
    convert(find_expert(which), rows, panels);
  }

  std::optional<StoredRows> locate_rows(ExpertMatrix which, const Matrix& matrix) const override {
    const FoundMatrix stored = find_expert(which);
    return stored.update ? std::nullopt : locate_stored_rows(stored, matrix);
  }

  void convert(const FoundMatrix& stored, RowRange rows, std::byte* panels) const {
    if (stored.update) return stored.update->merge_panels(stored, rows.matrix, rows.first, rows.count, panels);
    if (const auto error = convert_panels(stored, rows.matrix, rows.first, rows.count, panels))
      note_requantized(*error);
  }

  bool holds(const std::string& name) const { return stored_.holds(name); }

  // The embeddings, the last norm and the head need not have the layers' prefix.
  std::string name_of(const Spelling& spelling) const {
    std::string usual = (spelling.has_prefix ? prefix_ : "") + spelling.name;
    if (config_.role != ModelRole::kModel || spelling.name.starts_with("layers.") || holds(usual)) return usual;
    const std::optional<std::string> other = stored_.decoder_prefix_of(spelling.name);
    return other ? *other + spelling.name : usual;
  }

  // One name may stand for a matrix alone, or merged with another. Then the rows tell.
  const Spelling& spelling_of(const Tensor& tensor) const {
    return choose_spelling(tensor.checkpoint, [&](const Spelling& spelling) {
      const std::string name = name_of(spelling);
      const StoredTensor* weights = stored_.find(name + ".weight");
      if (!weights || weights->shape.empty() || spelling.shape.empty()) return holds(name);
      return weights->shape.front() == spelling.shape.front();
    });
  }

  const StoredTensor& find_vector(const Tensor& tensor) const {
    const Spelling& spelling = spelling_of(tensor);
    const StoredTensor& stored = stored_.get(name_of(spelling));
    stored.float_type();
    const int64_t length = tensor.matrix.columns;
    const int64_t taps = tensor.matrix.rows;
    if (tensor.role != Tensor::Role::kConvolution) {
      stored.expect_shape(spelling.shape.empty() ? Shape{length} : spelling.shape);
    } else if (stored.shape != Shape{length, taps, 1}) {
      stored.expect_shape({length, 1, taps});
    }
    return stored;
  }

  float shift_of(const Tensor& tensor) const {
    if (conventions_.gain_shifts.contains(tensor.name)) return conventions_.gain_shifts.at(tensor.name);
    if (tensor.role == Tensor::Role::kGatedNorm) return conventions_.gated_norm_shift;
    return tensor.role == Tensor::Role::kNorm ? conventions_.gain_shift : 0;
  }

  std::vector<float> convert_vector(const Tensor& tensor) const override {
    if (tensor.part == Tensor::Part::kVision) return stored_tower_.value().read_vector(tensor);
    const StoredTensor& stored = find_vector(tensor);
    const std::vector<float> original = stored.read_floats();
    const bool is_logarithm = spelling_of(tensor).is_logarithm;
    const float shift = shift_of(tensor);
    const size_t rows = tensor.matrix.rows;
    std::vector<float> values(original.size());
    for (size_t i = 0; i < values.size(); ++i) {
      values[i % rows * tensor.matrix.columns + i / rows] =
          is_logarithm ? -static_cast<float>(std::exp(double{original[i]})) : original[i] + shift;
    }
    stored.expect_finite(FloatType::kF32, std::as_bytes(std::span(values)));
    return values;
  }

  // `leading` is the stored shape less its last axis.
  FoundMatrix find_matrix(const std::string& name, const Shape& leading, int columns, std::vector<RowRun> runs) const {
    FoundMatrix matrix{recognize_matrix(stored_, conventions_.quantization, name, leading, columns)};
    matrix.runs = std::move(runs);
    if (conventions_.adapter && leading.size() == 1)
      matrix.update = conventions_.adapter->update_of(name, leading[0], columns);
    return matrix;
  }

  FoundMatrix find_dense_matrix(const Tensor& tensor) const {
    const Spelling& spelling = spelling_of(tensor);
    const int rows = tensor.matrix.rows;
    return find_matrix(name_of(spelling), {spelling.shape.empty() ? rows : spelling.shape.front()},
                       tensor.matrix.columns, runs_of(spelling.row, rows));
  }

  FoundMatrix find_expert(ExpertMatrix which) const {
    if (const auto known = stacks_.find({which.layer, which.part}); known != stacks_.end()) {
      FoundMatrix matrix = known->second.first_expert;
      matrix.runs[0].first += which.expert * known->second.rows_apart;
      return matrix;
    }
    const auto is_there = [&](const ExpertSpelling& one) {
      return holds(prefix_ + numbered(one.gate, 0)) && (!is_numbered(one.gate) || holds(prefix_ + one.down));
    };
    const ExpertSpelling& spelling = choose_spelling(config_.experts[which.layer].checkpoint, is_there);
    const bool is_down = which.part == ExpertMatrix::kDown, is_up = which.part == ExpertMatrix::kUp;
    const std::string& name = is_down ? spelling.down : is_up ? spelling.up : spelling.gate;
    const int rows = is_down ? config_.hidden_size : config_.moe.width;
    const int columns = is_down ? config_.moe.width : config_.hidden_size;
    if (is_numbered(name)) return find_matrix(prefix_ + numbered(name, which.expert), {rows}, columns, {{0, rows}});
    // In one stack, each expert's up follows its gate.
    const int64_t parts = !is_down && spelling.gate == spelling.up ? 2 : 1;
    return find_matrix(prefix_ + name, {config_.moe.experts, parts * rows}, columns,
                       {{(which.expert * parts + (is_up ? parts - 1 : 0)) * rows, rows}});
  }

  ExpertLayout find_expert_layout(int layer) {
    const auto format_of = [&](ExpertMatrix::Part part) {
      const FoundMatrix first = find_expert({layer, 0, part});
      for (int expert = 1; expert < config_.moe.experts; ++expert) {
        const FoundMatrix other = find_expert({layer, expert, part});
        if (other.weights == first.weights) {
          stacks_[{layer, part}] = {first, other.runs[0].first - first.runs[0].first};
          break;
        }
        if (other.converted_format() != first.converted_format())
          other.weights->reject("has another type than its layer's first expert");
      }
      return first.converted_format();
    };
    const Format gate = format_of(ExpertMatrix::kGate), up = format_of(ExpertMatrix::kUp);
    return ExpertLayout::make(config_, gate, up, format_of(ExpertMatrix::kDown));
  }

  TensorTable stored_;
  Conventions conventions_;
  // A matrix of all of a layer's experts. The first speaks for all, which saves each miss the search.
  struct Stack {
    FoundMatrix first_expert;
    int64_t rows_apart = 0;
  };

  std::map<std::pair<int, ExpertMatrix::Part>, Stack> stacks_;
  std::string prefix_;
  std::map<std::string, FoundMatrix> matrices_;
  std::optional<StoredTable> table_;
  std::optional<StoredTower> stored_tower_;
};

void amend_config(std::shared_ptr<const FileSet>& files, ModelConfig& config, FunctionRef<void(SortedJson&)> amend) {
  auto document = read_json_file<SortedJson>(*files, "config.json");
  amend(document);
  const auto amended = std::make_shared<PackageFiles>(files);
  amended->add("config.json", "config.json", [text = document.dump(1)] { return text; });
  files = amended;
  config = read_model_config(*files);
}

// As in transformers, stored constants outrank those that follow from the config. There, a packed model keeps them.
void adopt_stored_lists(const TensorTable& table, std::shared_ptr<const FileSet>& files, ModelConfig& config) {
  constexpr size_t kMostBytes = 64 * kKiB;
  SortedJson fields = SortedJson::object();
  for (const auto& [field, name] : config.stored_lists) {
    const StoredTensor* stored = table.find(table.text_prefix() + name);
    if (!stored) continue;
    if (stored->type != "I64" || stored->bytes > kMostBytes) stored->reject("must be a short list of the type I64");
    std::vector<int64_t> values(stored->bytes / sizeof(int64_t));
    stored->file->read(stored->offset, std::as_writable_bytes(std::span(values)));
    fields[field] = values;
  }
  if (fields.empty()) return;
  const std::string problem = describe_failure([&] {
    amend_config(files, config, [&](SortedJson& top) {
      (top.contains("text_config") && !top["text_config"].is_null() ? top["text_config"] : top).update(fields);
    });
  });
  if (!problem.empty()) fail("{}; that list is the checkpoint's, from the tensors of its n-gram table", problem);
}

// As in transformers, a head that is stored is used, whatever the config says. If it equals the embeddings, that only
// costs disk space. If it is the only one of the two, it serves as both.
void settle_tied_head(const TensorTable& table, std::shared_ptr<const FileSet>& files, ModelConfig& config) {
  if (!config.tied_embeddings) return;
  const std::optional<std::string> prefix = table.holds("lm_head") ? "" : table.decoder_prefix_of("lm_head");
  if (!prefix) return;
  if (!table.holds(table.text_prefix() + kEmbeddingName) && !table.decoder_prefix_of(kEmbeddingName)) {
    std::ranges::find(config.tensors, kEmbeddingName, &Tensor::name)->checkpoint = {
        {.name = *prefix + "lm_head", .has_prefix = false}};
    return;
  }
  amend_config(files, config, [](SortedJson& top) { top["tie_word_embeddings"] = false; });
}

}  // namespace

std::unique_ptr<ModelSource> open_tensors(std::shared_ptr<const FileSet> files, ModelConfig config, TensorTable table,
                                          Conventions conventions) {
  return std::make_unique<Checkpoint>(std::move(files), std::move(config), std::move(table), std::move(conventions));
}

std::unique_ptr<ModelSource> open_checkpoint(const std::shared_ptr<const FileSet>& files) {
  std::shared_ptr<LoraAdapter> adapter = LoraAdapter::find(*files);
  ModelConfig config = read_model_config(*files);
  Conventions conventions{.quantization = read_quantization_config(*files), .adapter = std::move(adapter)};
  Safetensors stored = read_safetensors(*files);
  const std::optional<std::string> head = find_mtp_prefix(stored.table);
  const bool has_layers = stored.table.has_layers_at(stored.table.text_prefix()) && head != "";
  std::shared_ptr<const FileSet> own_files = files;
  if (head && !has_layers && config.role == ModelRole::kModel) {
    own_files = make_mtp_files(*files);
    config = read_model_config(*own_files);
  }
  if (config.role == ModelRole::kMtpHead) {
    conventions.prefix = head.value_or("mtp.");
    conventions.gain_shifts = guess_mtp_gain_shifts(config, stored.table, *conventions.prefix, nullptr);
  } else {
    if (const SortedJson retrieval = read_sentence_modules(*files); !retrieval.is_null())
      amend_config(own_files, config, [&](SortedJson& top) { top[kRetrievalField] = retrieval; });
    adopt_stored_lists(stored.table, own_files, config);
    settle_tied_head(stored.table, own_files, config);
    conventions.gain_shift = find_gain_shift(config, stored);
  }
  return open_tensors(own_files, std::move(config), std::move(stored.table), std::move(conventions));
}

}  // namespace sluice
