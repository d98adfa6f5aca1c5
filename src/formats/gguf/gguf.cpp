#include "formats/gguf/gguf.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "base/error.h"
#include "families/model_config.h"
#include "formats/gguf/file_names.h"
#include "formats/gguf/model_files.h"
#include "formats/gguf/ollama_layout.h"
#include "formats/gguf/tensor_rows.h"
#include "formats/layout/converting_source.h"
#include "formats/layout/finite.h"
#include "formats/layout/floats.h"

namespace sluice {
namespace gguf {
namespace {

int64_t same_row(int64_t row) { return row; }

std::vector<int64_t> without_ones(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

struct FoundTower {
  std::shared_ptr<TowerFile> file;
  std::string problem;
};

class GgufSource final : public ConvertingSource {
 public:
  GgufSource(std::shared_ptr<const Container> container, const std::shared_ptr<const FileSet>& files, FoundTower tower,
             std::string head_block = "")
      : ConvertingSource(files, read_model_config(*files)),
        container_(std::move(container)),
        tower_file_(std::move(tower.file)),
        head_block_(std::move(head_block)),
        experts_(config_.layers.size()) {
    for (const Tensor& tensor : tensors_) {
      dense_[tensor.name] = tensor.is_vector ? find_vector(tensor) : find_matrix(tensor);
    }
    for (size_t layer = 0; layer < experts_.size(); ++layer) {
      if (config_.layers[layer].routed) experts_[layer] = find_experts(config_.experts[layer].gguf);
    }
    if (head_block_.empty()) refuse_unused_tensors();
    choose_formats();
    allow_direct_reads();
    const auto locate = [&](const TowerShape& shape, Tensor& tensor) { tower_file_->locate(shape, tensor); };
    tower_problem_ = tower_file_ ? describe_failure([&] { add_tower(locate); }) : std::move(tower.problem);
  }

  std::unique_ptr<ModelSource> open_drafter() const override {
    if (config_.role != ModelRole::kModel) return nullptr;
    const int layers = static_cast<int>(config_.layers.size());
    if (holds(fmt::format("blk.{}.nextn.eh_proj.weight", layers))) return open_head(container_, *files_, layers);
    if (std::optional<Container> head = find_inner_head(*container_, layers))
      return open_head(std::make_shared<Container>(*std::move(head)), *files_, layers);
    return open_side_drafter ? open_side_drafter() : nullptr;
  }

  std::optional<StoredRow> locate_row(const Tensor& part, int row) const override {
    return StoredRow{dense_.at(part.name).locate(part.matrix, row)};
  }

  static std::unique_ptr<ModelSource> open_head(std::shared_ptr<const Container> container, const FileSet& model_files,
                                                int64_t block) {
    return std::make_unique<GgufSource>(std::move(container), make_mtp_files(model_files), FoundTower{},
                                        fmt::format("blk.{}.", block));
  }

  std::function<std::unique_ptr<ModelSource>()> open_side_drafter;

 private:
  // Each is the matrices of all the layer's experts, as one tall matrix.
  using StoredExperts = std::array<TensorRows, 3>;

  std::vector<float> convert_vector(const Tensor& tensor) const override {
    if (tensor.part == Tensor::Part::kVision) return tower_file_->read_vector(tensor);
    const TensorRows& stored = dense_.at(tensor.name);
    const FloatType type = stored.type->format.type;
    const size_t rows = tensor.matrix.rows;
    std::vector<float> values(rows * tensor.matrix.columns);
    std::vector<std::byte> bytes(stored.type->bytes_of(values.size()));
    stored.tensor->file->read(stored.tensor->offset, bytes);
    require_finite(type, bytes, stored.tensor->describe());
    for (size_t i = 0; i < values.size(); ++i) {
      values[i % rows * tensor.matrix.columns + i / rows] = load_float(type, bytes.data(), i);
    }
    return values;
  }

  void convert_rows(const Tensor& tensor, RowRange rows, std::byte* panels) const override {
    if (tensor.part == Tensor::Part::kVision)
      return tower_file_->convert_panels(tensor, rows.first, rows.count, panels);
    dense_.at(tensor.name).convert(rows.matrix, rows.first, rows.count, panels);
  }

  void convert_rows(ExpertMatrix which, RowRange rows, std::byte* panels) const override {
    const int64_t start = int64_t{which.expert} * rows.matrix.rows;
    experts_[which.layer][which.part].convert(rows.matrix, start + rows.first, rows.count, panels);
  }

  // An expert's rows follow one another, also where gate and up share a tensor.
  std::optional<StoredRows> locate_rows(ExpertMatrix which, const Matrix& matrix) const override {
    return experts_[which.layer][which.part].locate(matrix, int64_t{which.expert} * matrix.rows);
  }

  bool holds(const std::string& name) const { return container_->tensors.contains(name); }

  TensorRows find(const std::string& name, const std::vector<int64_t>& shape, RowMap rows = nullptr) {
    const TensorEntry& tensor = container_->tensor(name);
    const BlockType* type = find_block_type(tensor.type, shape.back());
    if (type == nullptr) {
      fail("{} has the type {}, which is not supported; choose a file with {}", tensor.describe(),
           type_name(tensor.type), supported_type_names());
    }
    if (without_ones(tensor.shape) != without_ones(shape) || tensor.shape.back() != shape.back()) {
      fail("{} has the shape [{}], but the metadata calls for [{}]", tensor.describe(), fmt::join(tensor.shape, ", "),
           fmt::join(shape, ", "));
    }
    used_.insert(name);
    TensorRows stored{&tensor, type, rows ? std::move(rows) : same_row};
    if (type->has_tensor_scale) stored.scales = read_tensor_scales(name, shape.size() > 2 ? shape.front() : 1);
    return stored;
  }

  // One for each expert, or one for all of a dense matrix.
  std::vector<float> read_tensor_scales(const std::string& weights, int64_t count) {
    const std::string stem = weights.substr(0, weights.rfind('.'));
    used_.insert(stem + ".input_scale");  // For engines that round the inputs to 4 bits too.
    return holds(stem + ".scale") ? find_floats(stem + ".scale", {count}).read_floats(0, count) : std::vector<float>{};
  }

  // All of an MTP head lies in one block, where its family has called its layer the first.
  std::string stored_name(const std::string& declared) const {
    constexpr std::string_view kFirstBlock = "blk.0.";
    if (head_block_.empty()) return declared;
    return head_block_ + declared.substr(declared.starts_with(kFirstBlock) ? kFirstBlock.size() : 0);
  }

  const Spelling& spelling_of(const Tensor& tensor) const {
    return choose_spelling(tensor.gguf, [&](const Spelling& spelling) { return holds(stored_name(spelling.name)); });
  }

  TensorRows find_vector(const Tensor& tensor) {
    const Matrix& shape = tensor.matrix;
    const Spelling& spelling = spelling_of(tensor);
    std::vector<int64_t> own{shape.columns};
    if (tensor.role == Tensor::Role::kConvolution) own.push_back(shape.rows);
    return find_floats(stored_name(spelling.name), spelling.shape.empty() ? own : spelling.shape);
  }

  TensorRows find_floats(const std::string& name, const std::vector<int64_t>& shape) {
    TensorRows stored = find(name, shape);
    if (stored.type->values > 1) {
      fail("{} has the type {}, but must be F32, F16 or BF16", stored.tensor->describe(), stored.type->name);
    }
    return stored;
  }

  TensorRows find_matrix(const Tensor& tensor) {
    const Spelling& spelling = spelling_of(tensor);
    if (tensor.role == Tensor::Role::kNgrams) {
      // The table may be padded.
      const int64_t rows = std::max(config_.ngrams.rows(), container_->tensor(spelling.name).shape.front());
      return find(spelling.name, {rows, tensor.matrix.columns},
                  [first = tensor.first_row](int64_t row) { return first + row; });
    }
    const std::vector<int64_t> own{tensor.matrix.rows, tensor.matrix.columns};
    TensorRows stored = find(stored_name(spelling.name), spelling.shape.empty() ? own : spelling.shape, spelling.row);
    stored.first_column = spelling.first_column;
    if (tensor.matrix.columns % std::max(stored.type->values, stored.type->format.block_columns()) != 0)
      fail("{} has the type {}, whose blocks span its two halves", stored.tensor->describe(), stored.type->name);
    return stored;
  }

  StoredExperts find_experts(const std::vector<ExpertSpelling>& spellings) {
    const ExpertSpelling& spelling =
        choose_spelling(spellings, [&](const ExpertSpelling& one) { return holds(stored_name(one.gate)); });
    const int experts = config_.moe.experts;
    const int width = config_.moe.width;
    const int hidden = config_.hidden_size;
    const auto find_input = [&](const std::string& name, size_t half) {
      if (spelling.gate != spelling.up) return find(stored_name(name), {experts, width, hidden});
      return find(stored_name(name), {experts, 2 * width, hidden}, gathered_rows(experts, {width, width}, half));
    };
    return {find_input(spelling.gate, 0), find_input(spelling.up, 1),
            find(stored_name(spelling.down), {experts, hidden, width})};
  }

  // Leaving out a bias or a table of RoPE factors would give fluent but wrong text. Draft heads and vision
  // towers play no part.
  void refuse_unused_tensors() const {
    using Prefixes = std::vector<std::string>;
    // A drafter's file may repeat its model's embeddings and head.
    const Prefixes prefixes = config_.role == ModelRole::kModel
                                  ? Prefixes{"token_embd", "output", "per_layer_", "rope_"}
                                  : Prefixes{"conf_", "d2t", "enc.", "fc", "markov_", "rope_", "selector_"};
    const auto check = [&](const std::string& prefix) {
      const auto& stored = container_->tensors;
      for (auto at = stored.lower_bound(prefix); at != stored.end() && at->first.starts_with(prefix); ++at) {
        if (config_.retrieval && at->first == "output.weight") continue;  // Such a model predicts no tokens.
        if (!used_.contains(at->first)) fail("{} belongs to a variant that is not supported", at->second.describe());
      }
    };
    for (const std::string& prefix : prefixes) check(prefix);
    for (size_t layer = 0; layer < config_.layers.size(); ++layer) check(fmt::format("blk.{}.", layer));
  }

  void choose_formats() {
    const auto format = [](const TensorRows& stored) { return stored.type->format; };
    for (size_t layer = 0; layer < experts_.size(); ++layer) {
      if (!config_.layers[layer].routed) continue;
      const auto& [gate, up, down] = experts_[layer];
      expert_layouts_[layer] = ExpertLayout::make(config_, format(gate), format(up), format(down));
    }
    for (Tensor& tensor : tensors_) {
      Matrix& matrix = tensor.matrix;
      if (!tensor.is_vector) matrix = make_matrix(format(dense_.at(tensor.name)), matrix.rows, matrix.columns);
    }
  }

  std::shared_ptr<const Container> container_;
  std::shared_ptr<TowerFile> tower_file_;
  std::string head_block_;
  std::map<std::string, TensorRows> dense_;
  std::vector<StoredExperts> experts_;
  std::set<std::string> used_;
};

// A drafter counts only where there is no model.
std::vector<std::string> list_entries(const FileSet& files) {
  const std::vector<std::string> models = list_models(files.list());
  return models.empty() ? list_drafters(files.list()) : models;
}

std::string only_model(const FileSet& files) {
  const std::vector<std::string> models = list_entries(files);
  if (models.size() != 1) {
    fail("{} holds {} GGUF models; name one of them: {}", files.describe(), models.size(), fmt::join(models, ", "));
  }
  return models.front();
}

}  // namespace
}  // namespace gguf

bool is_gguf(const FileSet& files, const std::string& name) {
  return gguf::has_extension(name) || gguf::has_magic(*files.open(name));
}

bool holds_gguf(const FileSet& files) { return !gguf::list_entries(files).empty(); }

std::unique_ptr<ModelSource> open_gguf(const std::shared_ptr<const FileSet>& files, const std::string& name,
                                       const gguf::SideFiles& side_files) {
  const std::string model = name.empty() ? gguf::only_model(*files) : name;
  const auto container = std::make_shared<gguf::Container>(gguf::Container::read(*files, model));
  if (const std::optional<int64_t> block = gguf::find_lone_head(*container))
    return gguf::GgufSource::open_head(container, *gguf::make_model_files(container, nullptr), *block);
  gguf::FoundTower tower;
  tower.problem = describe_failure(
      [&] { tower.file = gguf::open_tower_file(*files, side_files.tower_of(*files, model), *container); });
  auto source = std::make_unique<gguf::GgufSource>(container, gguf::make_model_files(container, tower.file), tower);
  if (const std::string drafter = side_files.drafter_of(*files, model); !drafter.empty()) {
    // Ollama's side file is a whole model with a head.
    source->open_side_drafter = [files, drafter] {
      std::unique_ptr<ModelSource> found = open_gguf(files, drafter, {"", ""});
      return found->config().role == ModelRole::kModel ? found->open_drafter() : std::move(found);
    };
  }
  return source;
}

}  // namespace sluice
