// Targets that read a model's files.

#include "base/encoding/checksum.h"
#include "formats/gguf/block_types.h"
#include "formats/layout/finite.h"
#include "formats/layout/generation_defaults.h"
#include "formats/layout/model_texts.h"
#include "formats/open_model.h"
#include "fuzz/archive.h"
#include "fuzz/targets.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace sluice::fuzz {
namespace {

// Reading everything would leave little time for the headers.
void read_some_weights(const ModelSource& source, size_t choice) {
  const int layer = static_cast<int>(choice % source.config().layers.size());
  if (const size_t bytes = source.expert_layout(layer).bytes; bytes > 0) {
    std::vector<std::byte> blob(bytes);
    source.read_expert(layer, source.config().moe.experts - 1, blob.data());
  }
  constexpr size_t kTensors = 3;
  const std::vector<Tensor>& tensors = source.tensors();
  for (size_t part = 0; part < kTensors; ++part) {
    source.read_tensor(tensors[(choice + part * tensors.size() / kTensors) % tensors.size()],
                       [](size_t, std::span<const std::byte> piece) { checksum(piece); });
  }
}

}  // namespace

void open_any_model(std::string_view input) {
  const std::unique_ptr<ModelSource> source = open_model({std::make_shared<Archive>(input), ""});
  const FileSet& files = source->files();
  describe_failure([&] {
    if (files.contains("tokenizer.json")) Tokenizer::load(files).encode("Héllo, 12 rivers");
  });
  describe_failure([&] { read_generation_defaults(files); });
  describe_failure([&] { read_image_settings(files); });
  describe_failure([&] { read_some_weights(*source, input.size()); });
  if (const std::unique_ptr<ModelSource> drafter = source->open_drafter()) read_some_weights(*drafter, input.size());
}

// The file "text" is encoded with the tokenizer that the others make up.
void load_vocabulary(std::string_view input) {
  const Archive files(input);
  describe_failure([&] { ChatTemplate::load(files); });
  const Tokenizer tokenizer = Tokenizer::load(files);
  for (const int32_t id : tokenizer.encode(files.read_text("text"))) {
    expect(id >= 0 && id < tokenizer.size(), "a token is outside the vocabulary");
    tokenizer.piece(id);
  }
}

// The first byte is GGUF's number of a type, the second gives the shape, and the rest is repeated to fill the rows.
void convert_blocks(std::string_view input) {
  if (input.size() < 3) return;
  const gguf::BlockType* type = gguf::find_block_type(static_cast<uint8_t>(input[0]));
  if (!type || !type->arrange) return;
  const int columns = type->values * (1 + static_cast<uint8_t>(input[1]) % 8);
  type = gguf::find_block_type(type->id, columns);
  const int count = 1 + static_cast<uint8_t>(input[1]) / 16;
  std::vector<std::byte> rows(count * type->bytes_of(columns));
  for (size_t at = 0; at < rows.size(); ++at) rows[at] = static_cast<std::byte>(input[2 + at % (input.size() - 2)]);
  const Matrix matrix = make_matrix(type->format, kPanelRows, columns);
  std::vector<std::byte> panel(matrix.panel_bytes);
  type->arrange(matrix, rows.data(), count, 1, panel.data());
  all_finite(matrix, panel.data(), 1);
}

}  // namespace sluice::fuzz
