#include "model/encoder_weights.h"

#include <fmt/format.h>

namespace sluice {
namespace {

class EncoderLoader {
 public:
  EncoderLoader(const ModelSource& source, raw::Arena& arena, const encoder::Machine* machine)
      : source_(source), arena_(arena), machine_(machine) {}

  EncoderWeights::Linear linear(const std::string& name) {
    const Tensor& tensor = source_.tensor(name);
    const Matrix& matrix = tensor.matrix;
    const encoder::RoundedPanels weights = encoder::take_rounded_panels(arena_, matrix.rows, matrix.columns);
    if (machine_) {
      source_.stream_panels(tensor, [&](int first, int count, const std::byte* panels) {
        encoder::round_panels(*machine_, matrix, panels, count, encoder::panels_from(weights, first));
      });
    }
    return {weights, matrix.panels, vector(name + ".bias")};
  }

  EncoderWeights::Norm norm(const std::string& name) { return {vector(name), vector(name + ".bias")}; }

  raw::Rows table(const std::string& name) {
    const Tensor& tensor = source_.tensor(name);
    const Matrix& matrix = tensor.matrix;
    const raw::Rows rows = arena_.rows(matrix.panels * kPanelRows, matrix.columns);
    if (!machine_) return rows;
    source_.stream_panels(tensor, [&](int first, int count, const std::byte* panels) {
      for (int row = 0; row < count * kPanelRows; ++row) {
        decode_row(matrix, panels + row / kPanelRows * matrix.panel_bytes, row % kPanelRows,
                   rows.row(first * kPanelRows + row));
      }
    });
    return rows;
  }

 private:
  const float* vector(const std::string& name) {
    const Tensor& tensor = source_.tensor(name);
    auto* values = arena_.take<float>(round_up(tensor.matrix.columns, kPanelRows));
    if (machine_) std::ranges::copy(source_.read_vector(tensor), values);
    return values;
  }

  const ModelSource& source_;
  raw::Arena& arena_;
  const encoder::Machine* machine_;
};

}  // namespace

EncoderWeights::EncoderWeights(const ModelSource& source, raw::Arena& arena, const encoder::Machine* machine) {
  EncoderLoader load(source, arena, machine);
  positions = load.table("embeddings.position_embeddings");
  token_types = load.table("embeddings.token_type_embeddings");
  input_norm = load.norm("embeddings.LayerNorm");
  for (size_t index = 0; index < source.config().layers.size(); ++index) {
    const std::string layer = fmt::format("encoder.layer.{}.", index);
    layers.push_back({.query = load.linear(layer + "attention.self.query"),
                      .key = load.linear(layer + "attention.self.key"),
                      .value = load.linear(layer + "attention.self.value"),
                      .attention_out = load.linear(layer + "attention.output.dense"),
                      .attention_norm = load.norm(layer + "attention.output.LayerNorm"),
                      .up = load.linear(layer + "intermediate.dense"),
                      .down = load.linear(layer + "output.dense"),
                      .output_norm = load.norm(layer + "output.LayerNorm")});
  }
  if (!source.config().retrieval.value().reranks) return;
  pooler = load.linear("pooler.dense");
  classifier = load.linear("classifier");
}

}  // namespace sluice
